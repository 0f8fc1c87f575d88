# libdepute.a holds one object, in which all but the C API is local. So an app may link its own
# XNNPACK, or any other library that depute has inside.

set(whole ${CMAKE_CURRENT_BINARY_DIR}/depute.o)
set(parts $<TARGET_OBJECTS:depute_core> $<TARGET_OBJECTS:depute_host> ${backend_objects}
          ${backend_archives})
if(APPLE)
  set(localize -exported_symbol _depute_*)
else()
  # A local symbol must not stay in a group, which the app's linker could drop for one of its own.
  list(TRANSFORM hidden PREPEND --localize-symbol= OUTPUT_VARIABLE entries)
  set(localize COMMAND ${CMAKE_OBJCOPY} --remove-section=.group --strip-debug --wildcard
                       --keep-global-symbol=depute_* ${entries} ${whole})
endif()
add_custom_command(OUTPUT ${whole} DEPENDS depute_static ${parts} VERBATIM COMMAND_EXPAND_LISTS
                   COMMAND ${CMAKE_LINKER} -r -o ${whole} ${parts} ${localize})

add_library(depute_sealed STATIC ${whole})
set_target_properties(depute_sealed PROPERTIES OUTPUT_NAME depute LINKER_LANGUAGE CXX)
install(TARGETS depute_sealed ARCHIVE DESTINATION lib)
