// The C ABI.
#include <cstring>

#include "blob.hpp"
#include "failure.hpp"
#include "partition.hpp"

namespace depute::mediatek {
namespace {

template <class Action>
depute_status guarded(const depute_host* host, Action action) noexcept {
  return failures::status_of(host, "the MediaTek backend ran out of memory", action);
}

std::string platform_of(const depute_init_args& args) {
  for (size_t i = 0; i < args.spec_count; ++i) {
    const depute_spec& spec = args.specs[i];
    if (spec.value.size && !std::strcmp(spec.key, "platform-config")) {
      return {static_cast<const char*>(spec.value.data), spec.value.size};
    }
  }
  throw Failure{DEPUTE_INVALID_FILE, "the file does not say which chip it was built for"};
}

template <bool kIsDla>
depute_status init(const depute_init_args* args, void** handle) {
  return guarded(args->host, [&] {
    const auto& session = *static_cast<Session*>(args->session);
    require_chip(platform_of(*args), device_chip(), "this device");
    require_chip(platform_of(*args), session.platform, "the option platform");
    const auto tflite = kIsDla ? tflite_behind(args->blob, args->host) : tflite_in(args->blob);
    *handle = new Partition(session, tflite, *args);
  });
}

depute_status execute(void* handle, const depute_execute_args* args) {
  return guarded(args->host, [&] { static_cast<Partition*>(handle)->execute(*args); });
}

void destroy(void* handle) { delete static_cast<Partition*>(handle); }

depute_status is_available(const depute_host* host, void* platform) {
  return guarded(host, [&] {
    const std::string chip = device_chip();
    if (platform) {
      require_chip(static_cast<const char*>(platform), chip, "this device");
    } else if (chip.rfind("mt", 0) != 0) {
      require_chip("a MediaTek chip", chip, "this device");
    }
    litert();
  });
}

depute_status open(const depute_open_args* args, void** session) {
  return guarded(args->host, [&] { *session = new Session(*args); });
}

void close(void* session) { delete static_cast<Session*>(session); }

constexpr depute_backend backend(const char* id, const char* platform) {
  return {sizeof(depute_backend),
          id,
          const_cast<char*>(platform),
          platform ? init<false> : init<true>,
          execute,
          destroy,
          is_available,
          open,
          close,
          nullptr};
}

// Each chip has an id, so that a phone picks its own from a file's alternatives.
constexpr depute_backend kTable[] = {
    backend("DeputeMediaTek.mt6989", "mt6989"),
    backend("DeputeMediaTek.mt6991", "mt6991"),
    backend("DeputeMediaTek.mt6993", "mt6993"),
    backend("NeuropilotBackend", nullptr),
};
constexpr const depute_backend* kBackends[] = {kTable, kTable + 1, kTable + 2, kTable + 3};
constexpr depute_plugin kPlugin = {sizeof(depute_plugin),
                                   DEPUTE_ABI_MAJOR,
                                   DEPUTE_ABI_MINOR,
                                   "mediatek",
                                   DEPUTE_MEDIATEK_VERSION,
                                   kBackends,
                                   std::size(kBackends),
                                   nullptr,
                                   0};

}  // namespace
}  // namespace depute::mediatek

DEPUTE_PLUGIN(mediatek, depute::mediatek::kPlugin)
