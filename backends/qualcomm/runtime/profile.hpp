// Qualcomm's per-op profile, which ONNX Runtime provides only as a CSV file.
#pragma once

#include <filesystem>

#include "depute/backend.hpp"

namespace depute::qualcomm {

class Profile {
 public:
  Profile();
  Profile(const Profile&) = delete;
  ~Profile();

  std::string path() const { return folder_ / "profile.csv"; }
  // Reports an event for each op of the last run. The run's time is split in proportion to cycles.
  void report(const depute_host* host, uint64_t start_ns, uint64_t end_ns);

 private:
  std::filesystem::path folder_;
  std::streamoff bytes_read_ = 0;
};

}  // namespace depute::qualcomm
