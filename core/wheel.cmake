# A wheel holds one copy of the runtime: the Python module and depute-run both link libdepute.so.
# They call its C++ too, which the wheel's library exports under a private version.

set_target_properties(depute_core depute_host depute_text PROPERTIES CXX_VISIBILITY_PRESET default)
set(private _ZN6depute* _ZNK6depute* _ZN16depute_generator* _ZTVN6depute*)
if(APPLE)
  set(origin @loader_path)
  list(TRANSFORM private PREPEND LINKER:-exported_symbol,_)
  target_link_options(depute PRIVATE ${private})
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
set(python python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
set(packages lib/${python}/site-packages lib/${python}/dist-packages lib64/${python}/site-packages
             lib/python/site-packages .)
list(TRANSFORM packages REPLACE ".+" ${origin}/../\\0/depute/lib)
set_target_properties(depute-run PROPERTIES INSTALL_RPATH "${packages}")
set_target_properties(_native PROPERTIES INSTALL_RPATH ${origin}/lib)
