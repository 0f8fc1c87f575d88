# Compiles the shaders to C arrays, which spirv.h includes. It needs GLSLANG, and lists the headers
# in `compiled`. runtime/shaders.cpp has an entry for each shader and path.

set(shader_folder ${CMAKE_CURRENT_LIST_DIR})
file(GLOB shaders CONFIGURE_DEPENDS ${shader_folder}/*.comp)
file(GLOB shared_code CONFIGURE_DEPENDS ${shader_folder}/*.glsl)
set(includes "#include <stdint.h>\n")
set(compile_shader ${GLSLANG} --quiet -g0 --target-env vulkan1.1)

# The paths beside the plain one. Each is selected by its name in capitals, as a macro.
set(paths_of_gemv Subgroups)
set(paths_of_normalize Subgroups)
set(paths_of_reduce Subgroups)
set(paths_of_matmul Direct IntegerDot)

execute_process(COMMAND ${compile_shader} -DCOOPERATIVE -o ${CMAKE_CURRENT_BINARY_DIR}/trial.spv
                        ${shader_folder}/matmul.comp
                RESULT_VARIABLE failed OUTPUT_VARIABLE messages ERROR_VARIABLE messages)
if(failed AND messages MATCHES "extension not supported: GL_KHR_cooperative_matrix")
  message(STATUS "This glslang lacks GL_KHR_cooperative_matrix, so that path is left out")
else()
  list(APPEND paths_of_matmul Cooperative)
  string(APPEND includes "#define DEPUTE_HAS_COOPERATIVE\n")
endif()

foreach(shader ${shaders})
  cmake_path(GET shader STEM name)
  foreach(path Plain ${paths_of_${name}})
    string(REGEX REPLACE "(.)([A-Z])" "\\1_\\2" macro ${path})
    string(TOUPPER ${macro} macro)
    # Each is compiled twice, since writing fp16 needs a feature that some devices lack.
    foreach(result WORD HALF)
      set(array ${name}_${path}_${result})
      set(header ${CMAKE_CURRENT_BINARY_DIR}/${array}.h)
      add_custom_command(OUTPUT ${header} DEPENDS ${shader} ${shared_code} VERBATIM
        COMMAND ${compile_shader} -D${macro} -D${result}_RESULT --vn ${array} -o ${header} ${shader})
      list(APPEND compiled ${header})
      string(APPEND includes "#include \"${array}.h\"\n")
    endforeach()
  endforeach()
endforeach()
file(CONFIGURE OUTPUT spirv.h CONTENT "${includes}")
