// Maps a file on POSIX, and detects changes to it. A mapping shows whatever is written to its file
// later, even with MAP_PRIVATE. Every write changes the file's ctime, so the fast check is an
// fstat. A rename, a chmod or a touch also changes the ctime, so if it differs, the contents are
// compared with a known CRC.
#include "runtime/host/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <string>
#include <thread>

#include "runtime/host/posix/bus_errors.hpp"

#ifdef __APPLE__
#define st_atim st_atimespec
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

namespace depute {
namespace {

using namespace std::chrono_literals;

bool operator==(const timespec& a, const timespec& b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

// Waits until a write would get a later timestamp than `stamp`. Timestamps come from a clock that
// ticks every few milliseconds, and some file systems round them: exFAT to 10 ms, FAT to 2 s.
void wait_for_next_tick(const timespec& stamp) {
#ifdef CLOCK_REALTIME_COARSE
  constexpr clockid_t kFileClock = CLOCK_REALTIME_COARSE;
#else
  constexpr clockid_t kFileClock = CLOCK_REALTIME;
#endif
  using Seconds = std::chrono::duration<double>;
  constexpr Seconds kLongestTick = 20ms;
  const Seconds rounding = stamp.tv_nsec == 0 ? 2s : stamp.tv_nsec % 10'000'000 == 0 ? 10ms : 0ms;
  for (timespec now; clock_gettime(kFileClock, &now) == 0; std::this_thread::sleep_for(250us)) {
    const Seconds age(double(now.tv_sec) - double(stamp.tv_sec) +
                      1e-9 * double(now.tv_nsec - stamp.tv_nsec));
    // A timestamp far in the future came from another clock, and waiting would not help.
    if (age > rounding || age < -kLongestTick) return;
  }
}

bool was_modified(const struct stat& before, const struct stat& after) {
  return before.st_size != after.st_size || !(before.st_mtim == after.st_mtim);
}

class WatchedMapping final : public MappedFile {
 public:
  bool open(int fd, int64_t offset, size_t size);
  ~WatchedMapping() override;
  void discard(depute_bytes range) const override;
  bool is_intact(size_t threads, bool was_read) override;

 private:
  bool has_same_contents(size_t threads, const struct stat& now, bool was_read);
  void wait_for_writes(const struct stat& info) const;

  // Whether `fd_` shares its file position with the caller's descriptor.
  bool shares_position_ = false;
  // The whole mapping. It starts at a page boundary, so it may start before `bytes_`.
  depute_bytes mapping_{};
  std::optional<BusErrorGuard> guard_;
  // The file's status when its contents were last known to be right.
  struct stat known_{};
};

bool WatchedMapping::open(int fd, int64_t offset, size_t size) {
  if (fstat(fd, &known_) != 0) return false;
  // The file may have been truncated since the caller read its size.
  if (known_.st_size - offset < int64_t(size)) return errno = EBUSY, false;
  const size_t lead = offset % sysconf(_SC_PAGESIZE);
#ifdef __linux__
  // Reopen the file through /proc. A dup would share the caller's file position and flock.
  fd_ = ::open(("/proc/self/fd/" + std::to_string(fd)).c_str(), O_RDONLY | O_CLOEXEC);
#endif
  if (fd_ < 0) {
    shares_position_ = true;
    if ((fd_ = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0) return false;
  }
  void* data = mmap(nullptr, lead + size, PROT_READ, MAP_PRIVATE, fd_, offset - lead);
  if (data == MAP_FAILED) return false;
  mapping_ = {data, lead + size};
  bytes_ = {static_cast<char*>(data) + lead, size};
  offset_ = offset;
  guard_.emplace(mapping_);
  wait_for_writes(known_);
  return true;
}

WatchedMapping::~WatchedMapping() {
  const int saved = errno;
  guard_.reset();
  if (mapping_.data) munmap(const_cast<void*>(mapping_.data), mapping_.size);
  if (fd_ >= 0) close(fd_);
  errno = saved;
}

// Waits until any further change to the contents must also make fstat differ from `info`.
void WatchedMapping::wait_for_writes(const struct stat& info) const {
  wait_for_next_tick(info.st_ctim);
  // A write sets the timestamps first and copies its data afterwards, all under the inode's lock.
  // Seeking to data takes that lock on ext4, tmpfs, Btrfs and F2FS, and so waits for the write. On
  // XFS, the reads that follow take it.
#ifdef SEEK_DATA
  if (!shares_position_) lseek(fd_, 0, SEEK_DATA);
#endif
}

void WatchedMapping::discard(depute_bytes range) const {
  const uintptr_t start = reinterpret_cast<uintptr_t>(range.data), page = sysconf(_SC_PAGESIZE);
  const uintptr_t first = (start + page - 1) / page * page,
                  end = (start + range.size) / page * page;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_DONTNEED);
}

bool WatchedMapping::is_intact(size_t threads, bool was_read) {
  if (!was_read) install_bus_error_handler();
  struct stat now{};
  if (changed_ || guard_->faulted() || fstat(fd_, &now) != 0) {
    changed_ = true;
  } else if (was_modified(known_, now) || !(known_.st_ctim == now.st_ctim)) {
    if (!has_same_contents(threads, now, was_read)) changed_ = true;
    known_ = now;
  }
  return !changed_;
}

bool WatchedMapping::has_same_contents(size_t threads, const struct stat& now, bool was_read) {
  const bool modified = was_modified(known_, now);
  // During a run, the file may have been overwritten and then restored, which no CRC would show. So
  // accept a new mtime only from `touch`, which unlike a write also sets the atime.
  if (was_read && modified && !(now.st_atim == now.st_mtim)) return false;
  if (!expected_) {
    // With no CRC, accept a new ctime only if a deletion, replacement, chmod or chown explains it.
    return !modified && (now.st_nlink != known_.st_nlink || now.st_mode != known_.st_mode ||
                         now.st_uid != known_.st_uid || now.st_gid != known_.st_gid);
  }
  wait_for_writes(now);
  return crc32(threads, expected_->after, crc32(threads, expected_->before, 0)) == expected_->crc;
}

}  // namespace

std::unique_ptr<MappedFile> MappedFile::map(int fd, int64_t offset, size_t size) {
  auto file = std::make_unique<WatchedMapping>();
  return file->open(fd, offset, size) ? std::move(file) : nullptr;
}

}  // namespace depute
