// Chooses the default number of threads for this machine.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace depute {

// Counts the fast cores that this process may use, given its affinity and its cgroup's CPU quota.
size_t default_threads();

// Counts the fast cores among `cpus`. `folder` is laid out like Linux's /sys/devices/system/cpu.
size_t count_fast_cores(const std::string& folder, const std::vector<int>& cpus);

}  // namespace depute
