// The OpenVINO plugin's entry points, function table and options.
#include "partition.hpp"

namespace depute::openvino {
namespace {

constexpr depute_backend kBackend =
    with_devices<devices>(fork_unsafe(backend_of<Session, Partition>("DeputeOpenVINO")));
constexpr const depute_backend* kBackends[] = {&kBackend};
constexpr depute_option_info kOptions[] = {
    {"device", DEPUTE_STRING, nullptr,
     "Which of several devices to use, such as GPU.1. A file for another kind is refused."},
    {"cache", DEPUTE_BOOLEAN, nullptr,
     "Keep compiled models in the cache folder. The default is true, except on the CPU."},
};
constexpr depute_plugin kPlugin =
    with_options(plugin_of("openvino", DEPUTE_PLUGIN_VERSION, kBackends), kOptions);

}  // namespace
}  // namespace depute::openvino

DEPUTE_PLUGIN(openvino, depute::openvino::kPlugin)
