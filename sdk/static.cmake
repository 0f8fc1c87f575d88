# Builds libdepute.a as a single object in which only the C API's symbols are global. An app can
# therefore link its own copy of XNNPACK, or of any other library that depute contains.

set(whole ${CMAKE_CURRENT_BINARY_DIR}/depute.o)
set(parts ${depute_objects} ${backend_objects} ${backend_archives})
if(APPLE)
  set(localize -exported_symbol _depute_*)
  # Since Xcode 15, the linker does not infer the platform from its inputs.
  set(platform macos)
  if(IOS AND CMAKE_OSX_SYSROOT MATCHES "[Ss]imulator")
    set(platform ios-simulator)
  elseif(IOS)
    set(platform ios)
  endif()
  if(CMAKE_OSX_DEPLOYMENT_TARGET)
    list(APPEND localize -arch ${CMAKE_SYSTEM_PROCESSOR} -platform_version ${platform}
         ${CMAKE_OSX_DEPLOYMENT_TARGET} ${CMAKE_OSX_DEPLOYMENT_TARGET})
  endif()
else()
  set(localize COMMAND sh ${CMAKE_CURRENT_LIST_DIR}/localize.sh ${CMAKE_NM} ${CMAKE_OBJCOPY} ${whole}
               ${hidden})
endif()
add_custom_command(OUTPUT ${whole} DEPENDS depute_static ${parts} VERBATIM COMMAND_EXPAND_LISTS
                   COMMAND ${CMAKE_LINKER} -r -o ${whole} ${parts} ${localize})

add_library(depute_sealed STATIC ${whole})
set_target_properties(depute_sealed PROPERTIES OUTPUT_NAME depute LINKER_LANGUAGE CXX)
install(TARGETS depute_sealed ARCHIVE DESTINATION lib)
