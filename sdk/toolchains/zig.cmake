# Compiles for `zig_target` with Zig's Clang, which brings each platform's headers and C library and
# runs on any system. It is the Python package ziglang, which requirements/zig.txt pins.

file(GLOB packages ${CMAKE_CURRENT_LIST_DIR}/../../.venv/lib/*/site-packages/ziglang
                   ${CMAKE_CURRENT_LIST_DIR}/../../.venv/Lib/site-packages/ziglang)
find_program(ZIG zig HINTS ${packages} REQUIRED NO_CMAKE_FIND_ROOT_PATH)

foreach(language C ASM)
  set(CMAKE_${language}_COMPILER ${ZIG} cc -target ${zig_target})
endforeach()
set(CMAKE_CXX_COMPILER ${ZIG} c++ -target ${zig_target})
foreach(language C CXX ASM)
  # Unlike Clang, Zig adds debug information unless it is told not to.
  set(CMAKE_${language}_FLAGS_INIT -g0)
  set(CMAKE_${language}_ARCHIVE_CREATE "\"${ZIG}\" ar qcs <TARGET> <OBJECTS>")
  set(CMAKE_${language}_ARCHIVE_APPEND "\"${ZIG}\" ar qs <TARGET> <OBJECTS>")
  set(CMAKE_${language}_ARCHIVE_FINISH "")
endforeach()
# Zig strips as it links, and has no tool that would do so later.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT -s)
endforeach()
set(CMAKE_STRIP "" CACHE FILEPATH "")
set(DEPUTE_ZIG ON)
