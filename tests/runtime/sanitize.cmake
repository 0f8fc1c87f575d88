# The flags of DEPUTE_SANITIZE, for everything that this build compiles, backends included.

set(DEPUTE_SANITIZE_LEVEL 0 CACHE STRING "The -O level. 1 takes four times as long to build")
foreach(language C CXX)
  set(CMAKE_${language}_FLAGS_RELEASE "-O${DEPUTE_SANITIZE_LEVEL} -g1")
endforeach()
if(DEPUTE_SANITIZE STREQUAL address)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize=vptr,function -fno-sanitize-recover=all)
  # libFuzzer's counters. A program without libFuzzer ignores them.
  add_compile_options(-fsanitize-coverage=inline-8bit-counters,pc-table)
  add_compile_definitions(DEPUTE_SANITIZE_ADDRESS)
elseif(DEPUTE_SANITIZE STREQUAL thread)
  set(sanitizers -fsanitize=thread)
else()
  message(FATAL_ERROR "DEPUTE_SANITIZE is \"${DEPUTE_SANITIZE}\", not address or thread")
endif()
add_compile_options(${sanitizers} -fno-omit-frame-pointer -Wno-pass-failed)
add_link_options(${sanitizers})
