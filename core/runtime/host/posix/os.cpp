#include "runtime/host/os.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <thread>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

namespace depute::os {
namespace {

// Calls madvise on the part of a range that is aligned to `unit` at both ends.
void advise(void* memory, size_t size, uintptr_t unit, int advice) {
  const uintptr_t start = reinterpret_cast<uintptr_t>(memory);
  const uintptr_t first = (start + unit - 1) & ~(unit - 1), end = (start + size) & ~(unit - 1);
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, advice);
}

// While this object exists, the calling thread blocks all signals except faults such as SIGSEGV.
// Threads that it starts meanwhile inherit that mask.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all);
    for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_;
};

}  // namespace

int open_to_read(const char* path) { return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); }

void close(int fd) { ::close(fd); }

bool file_info(int fd, FileInfo& info) {
  struct stat found{};
  if (fstat(fd, &found) != 0) return false;
  info.kind = S_ISREG(found.st_mode)   ? FileInfo::kRegular
              : S_ISDIR(found.st_mode) ? FileInfo::kFolder
                                       : FileInfo::kOther;
  info.size = found.st_size;
  info.modified = uint64_t(found.st_mtim.tv_sec) * 1'000'000'000 + found.st_mtim.tv_nsec;
  return true;
}

bool read_fully(int fd, void* to, size_t size, int64_t offset) {
  for (size_t done = 0; done < size;) {
    const ssize_t count = pread(fd, static_cast<char*>(to) + done,
                                std::min<size_t>(size - done, INT_MAX), offset + done);
    if (count == 0) errno = EIO;
    if (count <= 0 && errno != EINTR) return false;
    if (count > 0) done += count;
  }
  return true;
}

bool write_fully(int fd, const void* from, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t count =
        write(fd, static_cast<const char*>(from) + done, std::min<size_t>(size - done, INT_MAX));
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) done += count;
  }
  return true;
}

std::string user_cache_folder() {
  const char *caches = std::getenv("XDG_CACHE_HOME"), *home = std::getenv("HOME");
  if (caches && *caches) return caches;
#ifdef __APPLE__
  return home && *home ? std::string(home) + "/Library/Caches" : "";
#else
  return home && *home ? std::string(home) + "/.cache" : "";
#endif
}

void make_private_folder(const std::string& path) { mkdir(path.c_str(), S_IRWXU); }

void use_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] size_t size,
                    [[maybe_unused]] bool on) {
#ifdef MADV_HUGEPAGE
  advise(memory, size, 2 << 20, on ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#endif
}

void release_pages(void* memory, size_t size) { advise(memory, size, 64 << 10, MADV_DONTNEED); }

void start_worker(std::function<void()> work) {
  const BlockedSignals blocked;
  std::thread(std::move(work)).detach();
}

int64_t process_id() { return getpid(); }

void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
}

int64_t coarse_clock_ms() {
  timespec now;
#ifdef CLOCK_MONOTONIC_COARSE
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
#else
  clock_gettime(CLOCK_MONOTONIC, &now);
#endif
  return int64_t{now.tv_sec} * 1000 + now.tv_nsec / 1000000;
}

}  // namespace depute::os
