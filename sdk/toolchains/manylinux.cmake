# Linux with glibc 2.28 or later, by conda-forge's GCC, which tools/dist.py installs. The C++ library
# is linked statically and hidden, since that of an old system lacks what this GCC needs.

set(CMAKE_SYSTEM_NAME Linux)
get_filename_component(prefix ${CMAKE_CURRENT_LIST_DIR}/../../build/conda/gcc-${CMAKE_SYSTEM_PROCESSOR} ABSOLUTE)
set(CMAKE_C_COMPILER ${prefix}/bin/${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${prefix}/bin/${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu-g++)
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-static-libstdc++ -Wl,--exclude-libs,ALL")
endforeach()
set(DEPUTE_MANYLINUX ON CACHE BOOL "")
