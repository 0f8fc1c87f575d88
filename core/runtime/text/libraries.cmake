# Fetches the text library's dependencies into the user's cache, and compiles them as the target
# depute_text_libraries. DEPUTE_SOURCES, in the environment, may name a folder with the archives.

if(DEFINED ENV{DEPUTE_SOURCES})
  set(archives $ENV{DEPUTE_SOURCES})
elseif(NOT "$ENV{XDG_CACHE_HOME}" STREQUAL "")
  set(archives $ENV{XDG_CACHE_HOME}/depute/sources)
else()
  set(archives $ENV{HOME}/.cache/depute/sources)
endif()

# Debian keeps each project's own archive, so the system's apt mirror is tried first.
function(depute_download archive sha256 in_debian upstream)
  execute_process(COMMAND apt-get indextargets --no-release-info --format "$(REPO_URI)"
                  OUTPUT_VARIABLE listed ERROR_QUIET)
  string(REGEX MATCH "https?://[^\n]*/debian/" mirror "${listed}")
  list(TRANSFORM mirror APPEND pool/main/${in_debian})
  string(RANDOM unique)
  foreach(url ${mirror} ${upstream})
    file(DOWNLOAD ${url} ${archive}.${unique} INACTIVITY_TIMEOUT 60 STATUS ignored)
    file(SHA256 ${archive}.${unique} found)
    if(found STREQUAL sha256)
      file(RENAME ${archive}.${unique} ${archive})
      return()
    endif()
    file(REMOVE ${archive}.${unique})
  endforeach()
  message(FATAL_ERROR "Cannot download ${upstream}. Save it as ${archive}, or give "
                      "-DDEPUTE_TEXT=OFF to build without tokenizers and tasks.")
endfunction()

# Unpacks the paths in ARGN, and sets the variable NAME to their folder.
function(depute_fetch name version sha256 in_debian upstream)
  set(archive ${archives}/${name}-${version}.tar.gz)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name}-${version})
  set(${name} ${folder} PARENT_SCOPE)
  if(EXISTS ${folder}/unpacked)
    return()
  elseif(NOT EXISTS ${archive})
    depute_download(${archive} ${sha256} ${in_debian}_${version}.orig.tar.gz ${upstream})
  endif()
  file(SHA256 ${archive} found)
  if(NOT found STREQUAL sha256)
    message(FATAL_ERROR "${archive} has the SHA-256 ${found}, not ${sha256}. Delete it.")
  endif()
  list(TRANSFORM ARGN PREPEND ${name}-${version}/)
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${CMAKE_CURRENT_BINARY_DIR} PATTERNS ${ARGN})
  file(TOUCH ${folder}/unpacked)
endfunction()

depute_fetch(pcre2 10.46 8d28d7f2c3b970c3a4bf3776bcbb5adfc923183ce74bc8df1ebaad8c1985bd07 p/pcre2/pcre2
             https://github.com/PCRE2Project/pcre2/releases/download/pcre2-10.46/pcre2-10.46.tar.gz
             src LICENCE.md)
depute_fetch(utf8proc 2.9.0 18c1626e9fc5a2e192311e36b3010bfc698078f692888940f1fa150547abb0c1
             u/utf8proc/utf8proc https://github.com/JuliaStrings/utf8proc/archive/refs/tags/v2.9.0.tar.gz
             utf8proc* LICENSE.md)
depute_fetch(json 3.11.3 0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406
             n/nlohmann-json3/nlohmann-json3 https://github.com/nlohmann/json/archive/refs/tags/v3.11.3.tar.gz
             single_include LICENSE.MIT)

configure_file(${pcre2}/src/config.h.generic ${pcre2}/src/config.h COPYONLY)
configure_file(${pcre2}/src/pcre2.h.generic ${pcre2}/src/pcre2.h COPYONLY)
configure_file(${pcre2}/src/pcre2_chartables.c.dist ${pcre2}/src/pcre2_chartables.c COPYONLY)
set(parts auto_possess chartables chkdint compile compile_class context error extuni find_bracket match
          match_data newline ord2utf script_run string_utils study tables ucd valid_utf xclass)
list(TRANSFORM parts REPLACE ".+" ${pcre2}/src/pcre2_\\0.c)

add_library(depute_text_libraries OBJECT ${parts} ${utf8proc}/utf8proc.c)
add_library(depute_text_headers INTERFACE)
target_include_directories(depute_text_headers SYSTEM INTERFACE ${pcre2}/src ${utf8proc} ${json}/single_include)
target_compile_definitions(depute_text_headers INTERFACE PCRE2_CODE_UNIT_WIDTH=8 PCRE2_STATIC UTF8PROC_STATIC)
target_link_libraries(depute_text_libraries PUBLIC depute_text_headers)
target_compile_definitions(depute_text_libraries PRIVATE HAVE_CONFIG_H HAVE_MEMMOVE SUPPORT_UNICODE)
# With sanitizers, optimizing PCRE2's matcher takes five minutes.
target_compile_options(depute_text_libraries PRIVATE $<$<NOT:$<BOOL:${DEPUTE_SANITIZE}>>:-O2> -w
                       -fvisibility=hidden -ffunction-sections -fdata-sections)

if(SKBUILD)
  set(licenses depute/licenses)
else()
  set(licenses share/depute/licenses)
endif()
install(FILES ${pcre2}/LICENCE.md DESTINATION ${licenses} RENAME pcre2)
install(FILES ${utf8proc}/LICENSE.md DESTINATION ${licenses} RENAME utf8proc)
install(FILES ${json}/LICENSE.MIT DESTINATION ${licenses} RENAME json)
