#include "litert.hpp"

#include <cstdlib>

#include "depute/system.hpp"

namespace depute::mediatek {
namespace {

#ifdef __APPLE__
constexpr char kLibrary[] = "libLiteRt.dylib";
#else
constexpr char kLibrary[] = "libLiteRt.so";
#endif

std::string folder_of(void* function) {
  const std::string folder = os::file_that_holds(function).parent_path();
  return folder.empty() ? "." : folder;
}

os::Library open_library() {
  // Search beside this plugin, then in the ai-edge-litert package, then on the loader's path.
  const std::string here = folder_of(reinterpret_cast<void*>(&open_library)) + "/";
  std::vector<std::string> paths = {here + kLibrary, here + "../ai_edge_litert/" + kLibrary,
                                    kLibrary};
  const std::string named = os::environment("DEPUTE_LITERT_LIBRARY").value_or("");
  if (!named.empty()) paths = {named};
  std::string error;
  for (const std::string& path : paths) {
    const os::Library library(path);
    if (library.is_loaded()) return library;
    error = library.error();
  }
  fail(DEPUTE_UNAVAILABLE, "cannot open LiteRT (", error,
       "). Install ai-edge-litert, or give its library in DEPUTE_LITERT_LIBRARY");
}

LiteRt bind() {
  const os::Library library = open_library();
  const auto find = [&](const char* name) {
    if (void* function = library.find(name)) return function;
    fail(DEPUTE_UNAVAILABLE, "the LiteRT library has no ", name, ". Use LiteRT 2.4");
  };
  // Older releases lack this function, and their other functions take different arguments.
  const char* abi = "";
  reinterpret_cast<int (*)(const char**)>(find("LiteRtGetRuntimeAbiVersion"))(&abi);
  if (std::atoi(abi) != 1) {
    fail(DEPUTE_UNAVAILABLE, "the LiteRT library has version ", abi,
         " of its ABI, not 1. Use LiteRT 2.4");
  }
  LiteRt api;
#define DEPUTE_BIND(result, name, ...) \
  api.name = reinterpret_cast<decltype(api.name)>(find("LiteRt" #name));
  DEPUTE_LITERT_FUNCTIONS(DEPUTE_BIND)
#undef DEPUTE_BIND
  api.folder = folder_of(reinterpret_cast<void*>(api.CreateEnvironment));
  return api;
}

}  // namespace

const LiteRt& litert() {
  static const LiteRt api = bind();
  return api;
}

void check(int status, const char* doing, depute_status failure) {
  if (status == 0) return;
  fail(failure, "LiteRT could not ", doing, " (status ", status, "). Its log may say why");
}

}  // namespace depute::mediatek
