#include "litert.hpp"

#include <dlfcn.h>

#include <cstdlib>

namespace depute::mediatek {
namespace {

#ifdef __APPLE__
constexpr char kLibrary[] = "libLiteRt.dylib";
#else
constexpr char kLibrary[] = "libLiteRt.so";
#endif

std::string folder_of(void* function) {
  Dl_info info{};
  const std::string path = dladdr(function, &info) ? info.dli_fname : "";
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, slash);
}

void* open_library() {
  const auto open = [](const std::string& path) { return dlopen(path.c_str(), RTLD_NOW); };
  void* library = nullptr;
  if (const char* named = std::getenv("DEPUTE_LITERT_LIBRARY"); named && *named) {
    library = open(named);
  } else {
    // Search beside this plugin, then in the ai-edge-litert package, then on the loader's path.
    const std::string here = folder_of(reinterpret_cast<void*>(&open_library));
    for (const std::string& folder : {here + "/", here + "/../ai_edge_litert/", std::string()}) {
      if ((library = open(folder + kLibrary))) break;
    }
  }
  if (library) return library;
  fail(DEPUTE_UNAVAILABLE, "cannot open LiteRT (", dlerror(),
       "). Install ai-edge-litert, or give its library in DEPUTE_LITERT_LIBRARY");
}

LiteRt bind() {
  void* library = open_library();
  const auto find = [&](const char* name) {
    if (void* function = dlsym(library, name)) return function;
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
