#include "api.hpp"

#include "depute/system.hpp"

namespace depute::openvino {
namespace {

#if defined(_WIN32)
constexpr char kLibrary[] = "openvino_c.dll";
#elif defined(__APPLE__)
constexpr char kLibrary[] = "libopenvino_c.dylib";
#else
constexpr char kLibrary[] = "libopenvino_c.so";
#endif

// Prefers the library in the `openvino` Python package that is installed next to this plugin's
// package. That library's file name includes a version, so the folder is searched.
std::string library_path() {
  const auto packages = os::file_that_holds(kLibrary).parent_path().parent_path();
  std::error_code absent;
  for (const auto& file : std::filesystem::directory_iterator(packages / "openvino/libs", absent)) {
    const std::string name = os::utf8_of(file.path().filename());
    if (name == kLibrary || name.rfind("libopenvino_c.", 0) == 0) return os::utf8_of(file.path());
  }
  return kLibrary;
}

Api load_api() {
  const std::string path = library_path();
  const os::Library library(path);
  if (!library.is_loaded()) {
    fail(DEPUTE_UNAVAILABLE, "cannot load OpenVINO (", library.error(), "). Install it");
  }
  Api loaded{};
#define DEPUTE_FIND(name)                                                           \
  loaded.name = reinterpret_cast<decltype(loaded.name)>(library.find("ov_" #name)); \
  if (!loaded.name) fail(DEPUTE_UNAVAILABLE, path, " lacks ov_" #name ". Install a newer OpenVINO");
  DEPUTE_OPENVINO_FUNCTIONS(DEPUTE_FIND)
#undef DEPUTE_FIND
  // OpenVINO's Core object is never freed, because a loaded model may outlive static objects.
  if (loaded.core_create(&loaded.core) != OK) fail(DEPUTE_UNAVAILABLE, path, " cannot start");
  return loaded;
}

}  // namespace

const Api& api() {
  static const Api loaded = load_api();
  return loaded;
}

void check(ov_status_e status) {
  if (status == OK) return;
  fail(DEPUTE_BACKEND_FAILED, "OpenVINO's status ", status, ": ", take(api().get_last_err_msg()));
}

std::string take(const char* text) {
  const std::string copy = text ? text : "";
  api().free(text);
  return copy;
}

std::vector<int64_t> take(ov_shape_t shape) {
  const std::vector<int64_t> sizes(shape.dims, shape.dims + shape.rank);
  api().shape_free(&shape);
  return sizes;
}

std::vector<std::string> device_names() {
  auto list = get<ov_available_devices_t>(api().core_get_available_devices, api().core);
  const std::vector<std::string> names(list.devices, list.devices + list.size);
  api().available_devices_free(&list);
  return names;
}

}  // namespace depute::openvino
