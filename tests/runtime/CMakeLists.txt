# The tests that are written in C, over the sanitized runtime.

foreach(source c_api.c ../sdk/embedding.c long_runs.c)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_include_directories(${name} PRIVATE ../../core/include)
  target_link_libraries(${name} PRIVATE depute_static)
endforeach()
