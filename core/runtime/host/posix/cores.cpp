// Chooses the default thread count from the CPU affinity, the cores' speeds and the cgroup quota.
#include <sched.h>
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

#include <algorithm>
#include <cstdio>
#include <thread>
#include <vector>

#include "runtime/host/os.hpp"

namespace depute {
namespace {

// Returns the first (`index` 0) or second (`index` 1) integer in a text file, or 0 if it is absent.
long long read_number(const std::string& path, int index = 0) {
  long long numbers[2] = {};
  std::FILE* file = std::fopen(path.c_str(), "re");
  if (!file) return 0;
  const int count = std::fscanf(file, "%lld %lld", &numbers[0], &numbers[1]);
  std::fclose(file);
  return index < count ? numbers[index] : 0;
}

// Returns the cgroup's CPU quota, rounded up to whole cores, or 0 if there is no quota.
size_t cgroup_quota() {
  long long quota = read_number("/sys/fs/cgroup/cpu.max");
  long long period = read_number("/sys/fs/cgroup/cpu.max", 1);
  if (!period) {
    quota = read_number("/sys/fs/cgroup/cpu/cpu.cfs_quota_us");
    period = read_number("/sys/fs/cgroup/cpu/cpu.cfs_period_us");
  }
  return quota > 0 && period > 0 ? static_cast<size_t>((quota + period - 1) / period) : 0;
}

// Counts the fast cores among `cpus`, reading their speeds from `folder` (/sys/devices/system/cpu).
// A slow core would delay the end of every parallel loop. Only the slowest kind of core is left
// out, and only if it has less than two thirds of the speed of the fastest.
[[maybe_unused]] size_t count_fast_cores(const std::string& folder, const std::vector<int>& cpus) {
  for (const char* measure : {"/cpu_capacity", "/cpufreq/cpuinfo_max_freq"}) {
    std::vector<long long> speeds;
    for (int cpu : cpus) {
      const long long speed = read_number(folder + "/cpu" + std::to_string(cpu) + measure);
      if (speed <= 0) break;
      speeds.push_back(speed);
    }
    if (speeds.empty() || speeds.size() < cpus.size()) continue;
    const auto [slowest, fastest] = std::minmax_element(speeds.begin(), speeds.end());
    if (3 * *slowest >= 2 * *fastest) break;
    return speeds.size() - std::count(speeds.begin(), speeds.end(), *slowest);
  }
  return cpus.size();
}

size_t fast_cores() {
#if defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) {
    std::vector<int> cpus;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
    }
    return count_fast_cores("/sys/devices/system/cpu", cpus);
  }
#elif defined(__APPLE__)
  int cores = 0;
  size_t size = sizeof(cores);
  if (sysctlbyname("hw.perflevel0.logicalcpu", &cores, &size, nullptr, 0) == 0) return cores;
#endif
  return std::thread::hardware_concurrency();
}

}  // namespace

size_t os::default_threads() {
  static const size_t quota = cgroup_quota();
  const size_t cores = fast_cores();
  return std::max<size_t>(1, quota ? std::min(cores, quota) : cores);
}

}  // namespace depute
