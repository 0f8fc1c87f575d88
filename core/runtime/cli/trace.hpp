// Records the Chrome trace that `depute-run --trace` writes and `depute profile --read` reads.
#pragma once

#include <string>
#include <vector>

#include "depute/module.hpp"

namespace depute {

class Trace {
 public:
  // Times `work`, and returns its result.
  template <class Work>
  auto span(const char* category, const std::string& name, const Work& work) {
    const uint64_t start = now_ns();
    auto result = work();
    entries_.push_back({category, name, -1, start, now_ns(), 0});
    return result;
  }

  // Records the module's profiling events. The trace must outlive the module's runs.
  void listen(const Module& module);
  std::string json(size_t alternative) const;

 private:
  struct Entry {
    const char* category;
    std::string name;
    int64_t handle;
    uint64_t start_ns, end_ns, count;
  };
  static uint64_t now_ns();

  const uint64_t origin_ns_ = now_ns();
  std::vector<Entry> entries_;
};

}  // namespace depute
