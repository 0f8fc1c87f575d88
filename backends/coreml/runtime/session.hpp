// The state that all Core ML partitions of one loaded model share.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "objc.hpp"

namespace depute::coreml {

class State;

// Fails with DEPUTE_UNAVAILABLE unless this system has a Core ML that is new enough.
void check_available();
// Whether this is iOS 16, macOS 13 or later.
bool is_ios_16();

struct Session {
  explicit Session(const depute_open_args& args);

  // Returns a partition's MLComputeUnits: the application's choice, or else the file's.
  NSInteger compute_units(const depute_init_args& args) const;

  std::optional<std::string> chosen_units;
  // The folder for compiled models, or "" for none.
  std::string cache;
  // Core ML models cannot share a state, so each mutable buffer lives in the model that used it
  // last. This maps a buffer's name to that model's State, and the buffer's name in that State.
  std::map<std::string, std::pair<const State*, std::string>> holders;
};

}  // namespace depute::coreml
