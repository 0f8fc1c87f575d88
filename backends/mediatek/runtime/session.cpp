#include "session.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cctype>
#include <vector>

#include "depute/backend.hpp"

namespace depute::mediatek {
namespace {

constexpr char kDispatchLibrary[] = "libLiteRtDispatch_MediaTek.so";
constexpr int kLogErrors = 3;

// Phones add a variant to the name, as in "MT6989Z/CZA".
std::string chip_name(std::string name) {
  for (char& letter : name) letter = std::tolower(static_cast<unsigned char>(letter));
  return name.rfind("mt", 0) == 0 ? name.substr(0, name.find_first_not_of("0123456789", 2)) : name;
}

}  // namespace

std::string device_chip() {
  void* get = dlsym(RTLD_DEFAULT, "__system_property_get");
  char value[92] = "";  // Android's PROP_VALUE_MAX
  if (get) reinterpret_cast<int (*)(const char*, char*)>(get)("ro.soc.model", value);
  return chip_name(value);
}

void require_chip(const std::string& built_for, const std::string& chip, const char* whose) {
  if (chip.empty() || chip == built_for) return;
  throw Failure{DEPUTE_UNAVAILABLE, "the file was built for " + built_for + ", but " + whose +
                                        " is " + chip + ". Export the model for that chip"};
}

Session::Session(const depute_open_args& args)
    : has_dla(!args.user_data), npu_libraries(litert().folder) {
  std::string accelerator = "auto";
  for (size_t i = 0; i < args.option_count; ++i) {
    const std::string key = args.options[i].key, value = args.options[i].value;
    if (key == "accelerator") {
      accelerator = value;
    } else if (key == "npu_libraries") {
      npu_libraries = value;
    } else if (key == "platform") {
      platform = chip_name(value);
    } else {
      throw Failure{DEPUTE_INVALID_ARGUMENT,
                    "there is no option \"" + key +
                        "\". The options are accelerator, npu_libraries and platform"};
    }
  }
  const bool has_npu = access((npu_libraries + "/" + kDispatchLibrary).c_str(), R_OK) == 0;
  if (accelerator == "auto") {
    hardware = has_npu ? kNpu | kCpu : kCpu;
  } else if (accelerator == "npu") {
    hardware = kNpu;
  } else if (accelerator != "cpu") {
    throw Failure{DEPUTE_INVALID_ARGUMENT,
                  "the option accelerator is \"" + accelerator + "\". Give auto, npu or cpu"};
  }
  if (hardware == kNpu && !has_npu) {
    throw Failure{DEPUTE_UNAVAILABLE, std::string("the NPU needs LiteRT's ") + kDispatchLibrary +
                                          ", which is not in " + npu_libraries +
                                          ". Give its folder in the option npu_libraries"};
  }

  using Option = EnvironmentOption;
  std::vector<Option> options{{Option::kLogLevel, kLogErrors},
                              {Option::kHardware, hardware | kCpu}};
  if (hardware & kNpu) {
    options.emplace_back(Option::kCompilerFolder, npu_libraries);
    options.emplace_back(Option::kDispatchFolder, npu_libraries);
  }
  Handle made = nullptr;
  check(litert().CreateEnvironment(options.size(), options.data(), &made), "start");
  environment.reset(made);
}

}  // namespace depute::mediatek
