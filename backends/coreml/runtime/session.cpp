#include "session.hpp"

#include <cstdlib>

#include "messages.hpp"

namespace depute::coreml {
namespace {

// ExecuTorch's names for the values of MLComputeUnits, in their order.
constexpr std::string_view kUnitNames[] = {"cpu_only", "cpu_and_gpu", "all", "cpu_and_ne"};

std::string units_in_file(const depute_init_args& args) {
  for (size_t i = 0; i < args.spec_count; ++i) {
    const auto& [key, value] = args.specs[i];
    if (std::string_view(key) != "compute_units") continue;
    return std::string(std::string_view(static_cast<const char*>(value.data), value.size));
  }
  return "all";
}

std::string expand_home(const std::string& path) {
  const char* home = std::getenv("HOME");
  return home && (path == "~" || path.substr(0, 2) == "~/") ? home + path.substr(1) : path;
}

}  // namespace

void check_available() {
  const AutoreleasePool pool;
  if (!send::instances_respond_to(class_named("MLMultiArray"), send::get_bytes.selector())) {
    fail(DEPUTE_UNAVAILABLE, "it needs iOS 15.4, macOS 12.3 or later");
  }
}

bool is_ios_16() {
  const Selector added = apple_system().sel_registerName("compileModelAtURL:completionHandler:");
  return send::responds_to(class_named("MLModel"), added);
}

Session::Session(const depute_open_args& args) : chosen_units(Options(args).get("compute_units")) {
  cache = expand_home(Options(args).get("cache").value_or(""));
  if (cache.empty()) cache = cache_folder(args.host, "coreml");
}

NSInteger Session::compute_units(const depute_init_args& args) const {
  std::string name = chosen_units ? *chosen_units : units_in_file(args);
  if (name == "cpu_and_ne" && !is_ios_16()) {
    args.host->log(args.host, DEPUTE_LOG_WARNING,
                   "cpu_and_ne needs iOS 16 or macOS 13, so Core ML may also use the GPU");
    name = "all";
  }
  const auto found = std::find(std::begin(kUnitNames), std::end(kUnitNames), name);
  require(found != std::end(kUnitNames), "the file asks for compute units that Core ML lacks");
  return found - kUnitNames;
}

}  // namespace depute::coreml
