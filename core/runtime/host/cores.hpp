// How many threads are worth running on this machine.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace depute {

// The fast cores that this process may use, given its affinity and its cgroup's quota.
size_t default_threads();

// How many of `cpus` are fast, by a folder laid out as Linux's /sys/devices/system/cpu.
size_t count_fast_cores(const std::string& folder, const std::vector<int>& cpus);

}  // namespace depute
