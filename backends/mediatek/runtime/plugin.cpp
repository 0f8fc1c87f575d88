#include "partition.hpp"

namespace depute::mediatek {
namespace {

depute_status is_available(const depute_host* host, void* platform) {
  return status_of(host, [&] {
    const std::string chip = device_chip();
    if (platform) {
      require_chip(static_cast<const char*>(platform), chip, "this device");
    } else if (chip.rfind("mt", 0) != 0) {
      require_chip("a MediaTek chip", chip, "this device");
    }
    litert();
  });
}

Devices devices() {
  Devices found = {{"cpu", "LiteRT's reference kernels"}};
  if (has_npu_libraries(litert().folder))
    found.insert(found.begin(), {"npu", "The NPU " + device_chip()});
  return found;
}

constexpr depute_backend backend(const char* id, const char* platform) {
  return with_devices<devices>(
      fork_unsafe(backend_of<Session, Partition>(id, is_available, platform)));
}

// Each chip has its own backend id, so a phone can pick the matching blob from a file built for
// several chips. NeuropilotBackend is ExecuTorch's id. The second argument is the chip's name.
constexpr depute_backend kTable[] = {
    backend("DeputeMediaTek.mt6989", "mt6989"),
    backend("DeputeMediaTek.mt6991", "mt6991"),
    backend("DeputeMediaTek.mt6993", "mt6993"),
    backend("NeuropilotBackend", nullptr),
};
constexpr const depute_backend* kBackends[] = {kTable, kTable + 1, kTable + 2, kTable + 3};
constexpr depute_option_info kOptions[] = {
    {"accelerator", DEPUTE_STRING, "auto npu cpu mixed", "Where LiteRT runs the model."},
    {"npu_libraries", DEPUTE_STRING, nullptr, "The folder of LiteRT's libraries for the NPU."},
    {"platform", DEPUTE_STRING, nullptr,
     "This device's chip, where the system does not name it. A file for another is refused."},
};
constexpr depute_plugin kPlugin =
    with_options(plugin_of("mediatek", DEPUTE_PLUGIN_VERSION, kBackends), kOptions);

}  // namespace
}  // namespace depute::mediatek

DEPUTE_PLUGIN(mediatek, depute::mediatek::kPlugin)
