#include "session.hpp"

#include <unistd.h>

#include <cctype>

#include "depute/system.hpp"

namespace depute::mediatek {
namespace {

constexpr char kDispatchLibrary[] = "libLiteRtDispatch_MediaTek.so";
constexpr int kLogErrors = 3;

// Returns a chip's name in lower case, without the variant suffix that phones report. For example,
// "MT6989Z/CZA" becomes "mt6989".
std::string chip_name(std::string name) {
  for (char& letter : name) letter = std::tolower(static_cast<unsigned char>(letter));
  return name.rfind("mt", 0) == 0 ? name.substr(0, name.find_first_not_of("0123456789", 2)) : name;
}

// Returns the function that reads Android's system properties, or null on other systems.
auto property_reader() {
  return reinterpret_cast<int (*)(const char*, char*)>(
      os::Library::find_in_program("__system_property_get"));
}

// On Android, "auto" requires the NPU and does not fall back to LiteRT's reference kernels, because
// any other backend that the file was exported for would be faster.
int hardware_for(const std::string& accelerator, bool has_npu) {
  if (accelerator == "npu" || (accelerator == "auto" && property_reader())) return kNpu;
  return accelerator != "cpu" && has_npu ? kNpu | kCpu : kCpu;
}

[[noreturn]] void fail_without_npu_libraries(const std::string& folder) {
  fail(DEPUTE_UNAVAILABLE, "the NPU needs LiteRT's ", kDispatchLibrary, ", which is not in ",
       folder,
       folder.find(".apk!/") == std::string::npos
           ? ". Give its folder in the option npu_libraries"
           : " as a file. Set jniLibs.useLegacyPackaging = true in the app's build");
}

}  // namespace

std::string device_chip() {
  char value[92] = "";  // Android's PROP_VALUE_MAX
  if (const auto read = property_reader()) read("ro.soc.model", value);
  return chip_name(value);
}

void require_chip(const std::string& built_for, const std::string& chip, const char* source) {
  if (chip.empty() || chip == built_for) return;
  fail(DEPUTE_UNAVAILABLE, "the file was built for ", built_for, ", but ", source, " is ", chip,
       ". Export the model for that chip");
}

bool has_npu_libraries(const std::string& folder) {
  return access((folder + "/" + kDispatchLibrary).c_str(), R_OK) == 0;
}

Session::Session(const depute_open_args& args)
    : has_dla(!args.user_data), npu_libraries(litert().folder) {
  const Options given(args);
  const std::string accelerator = given.get("accelerator").value_or("auto");
  npu_libraries = given.get("npu_libraries").value_or(npu_libraries);
  platform = chip_name(given.get("platform").value_or(""));
  const bool has_npu = has_npu_libraries(npu_libraries);
  hardware = hardware_for(accelerator, has_npu);
  if (hardware == kNpu && !has_npu) fail_without_npu_libraries(npu_libraries);
  stands_in = hardware == kCpu && !property_reader();

  using Option = EnvironmentOption;
  std::vector<Option> options{{Option::kLogLevel, kLogErrors},
                              {Option::kHardware, hardware | kCpu}};
  if (hardware & kNpu) {
    options.emplace_back(Option::kCompilerFolder, npu_libraries);
    options.emplace_back(Option::kDispatchFolder, npu_libraries);
    cache = cache_folder(args.host, "mediatek");
    if (!cache.empty()) options.emplace_back(Option::kCacheFolder, cache);
  }
  Handle created = nullptr;
  check(litert().CreateEnvironment(options.size(), options.data(), &created), "start",
        setup_failure());
  environment.reset(created);
}

}  // namespace depute::mediatek
