# Builds the Python module. It is for the Python that runs the build, unless DEPUTE_PYTHON names the
# folder of another, such as one for Windows.

set(PYBIND11_NOPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)
file(GLOB python_sources CONFIGURE_DEPENDS runtime/python/*.cpp)
if(DEPUTE_PYTHON)
  file(GLOB_RECURSE header ${DEPUTE_PYTHON}/include/Python.h)
  cmake_path(GET header PARENT_PATH headers)
  file(STRINGS ${headers}/patchlevel.h version REGEX "define PY_VERSION[ \t]")
  string(REGEX MATCH "3\\.[0-9]+" python_version "${version}")
  add_library(_native MODULE ${python_sources})
  target_include_directories(_native SYSTEM PRIVATE ${headers})
  set_target_properties(_native PROPERTIES PREFIX "")
  if(WIN32)
    string(REPLACE . "" digits ${python_version})
    target_link_libraries(_native PRIVATE ${DEPUTE_PYTHON}/libs/python${digits}.lib)
    set_target_properties(_native PROPERTIES SUFFIX .pyd)
  elseif(APPLE)
    target_link_options(_native PRIVATE LINKER:-undefined,dynamic_lookup)
  endif()
else()
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  set(python_version ${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
  Python_add_library(_native MODULE WITH_SOABI ${python_sources})
endif()
depute_target(_native)
# pybind11's headers take most of the time, and a release compiles this for five Pythons.
set_target_properties(_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(_native PRIVATE ${runtime} pybind11::headers depute_text_headers ${unused_sections})
install(TARGETS _native DESTINATION depute)
file(GLOB license ${pybind11_DIR}/../../../../pybind11-*.dist-info/licenses/LICENSE)
install(FILES ${license} DESTINATION depute/licenses RENAME pybind11)
# An editable install relies on symbolic links. A checkout that has none gets copies.
if(SKBUILD_STATE STREQUAL editable AND NOT IS_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/depute/plugins)
  install(DIRECTORY ../partitioners ../plugins ../quantizers DESTINATION depute)
endif()
if(WIN32)
  return()
endif()

# A wheel holds one copy of the runtime: the Python module and depute-run both link libdepute.so.
# They call its C++ too, which the wheel's library exports under a private version.
set_target_properties(depute_core depute_host depute_text PROPERTIES CXX_VISIBILITY_PRESET default)
set(private _ZN6depute* _ZNK6depute* _ZN16depute_generator* _ZTVN6depute*)
if(APPLE)
  set(origin @loader_path)
  list(JOIN private "\n_" private)
  file(CONFIGURE OUTPUT exports.txt CONTENT "_depute_*\n_${private}\n")
else()
  set(origin $ORIGIN)
  file(CONFIGURE OUTPUT exports.map
       CONTENT "DEPUTE_PRIVATE { global: @private@; local: _Z*; };\n")
  set_target_properties(depute PROPERTIES DEPUTE_EXPORTS ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
  # Calls inside the library stay direct, as they are with hidden symbols.
  foreach(target depute_core depute_host depute_text)
    target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  endforeach()
  target_link_options(depute PRIVATE LINKER:-Bsymbolic-functions)
endif()

# The places where pip puts packages, as seen from the folder of scripts.
set(python python${python_version})
set(packages lib/${python}/site-packages lib/${python}/dist-packages lib64/${python}/site-packages
             lib/python/site-packages .)
list(TRANSFORM packages REPLACE ".+" ${origin}/../\\0/depute/lib)
set_target_properties(depute-run PROPERTIES INSTALL_RPATH "${packages}")
set_target_properties(_native PROPERTIES INSTALL_RPATH ${origin}/lib)
if(DEPUTE_MANYLINUX)
  set_target_properties(runner PROPERTIES OUTPUT_NAME depute-run INSTALL_RPATH ${origin}
                                          CXX_VISIBILITY_PRESET default)
  install(TARGETS runner DESTINATION depute/lib)
endif()
