# This folder is the device side of the Arm backend, which a firmware adds with add_subdirectory.
# The firmware must define the targets depute::depute and ethosu_core_driver (Arm's driver).
add_library(depute_ethos_u STATIC ethos_u.c)
target_include_directories(depute_ethos_u PUBLIC .)
target_compile_options(depute_ethos_u PRIVATE -Wall -Wextra $<$<BOOL:${DEPUTE_WERROR}>:-Werror>)
target_link_libraries(depute_ethos_u PUBLIC depute::depute ethosu_core_driver)
