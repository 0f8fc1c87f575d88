// A read-only mapping of a file, which can tell whether the file has changed under it.
//
// A mapping shows whatever is written to its file later, even with MAP_PRIVATE. Every write changes
// the file's ctime, so comparing that with fstat is the fast check. A rename, a chmod or a touch
// changes it too, and then the contents are compared with a known CRC.
#pragma once

#include <sys/stat.h>

#include <memory>
#include <optional>

#include "runtime/host/bus_errors.hpp"
#include "runtime/loader/program.hpp"

namespace depute {

class MappedFile {
 public:
  // Returns null, with errno set, on failure. `fd` stays the caller's, and `info` is its status.
  static std::unique_ptr<MappedFile> map(int fd, const struct stat& info, int64_t offset,
                                         size_t size);
  MappedFile(const MappedFile&) = delete;
  ~MappedFile();

  depute_bytes bytes() const { return bytes_; }
  bool holds(depute_bytes range) const;
  // Lets the pages inside this range leave memory.
  void discard(depute_bytes range) const;

  // The CRC-32 of a range of `bytes()`. If it cannot be read, `is_intact` is false from then on.
  uint32_t crc32(size_t threads, depute_bytes range, uint32_t before);
  // Gives `is_intact` the checksum of the contents as they were loaded.
  void expect(const Checksum& checksum) { expected_ = checksum; }

  // Whether the bytes are still those that were mapped. `was_read` says that they have been in use
  // since the last call, so they must also have been the same all that time. False is final.
  bool is_intact(size_t threads, bool was_read);

 private:
  MappedFile() = default;
  bool has_same_contents(size_t threads, const struct stat& now, bool was_read);
  void wait_for_quiet(const struct stat& info) const;

  int fd_ = -1;
  // Whether `fd_` shares its file position with the caller's descriptor.
  bool shares_position_ = false;
  int64_t offset_ = 0;
  // `mapping_` starts at a page, so it may start before `bytes_`.
  depute_bytes bytes_{}, mapping_{};
  std::optional<BusErrorGuard> guard_;
  // The file's status when its contents were last known to be right.
  struct stat known_{};
  std::optional<Checksum> expected_;
  bool changed_ = false;
};

// Whether the size or the time of modification differs.
bool was_modified(const struct stat& before, const struct stat& after);

}  // namespace depute
