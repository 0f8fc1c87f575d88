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
  // `info` is the fstat of `fd`, which the caller may close. A failure gives null and sets errno.
  static std::unique_ptr<MappedFile> map(int fd, const struct stat& info, int64_t offset,
                                         size_t size);
  MappedFile(const MappedFile&) = delete;
  ~MappedFile();

  depute_bytes bytes() const { return bytes_; }
  bool holds(depute_bytes range) const;
  // Lets the system drop the pages of this range from memory.
  void discard(depute_bytes range) const;

  // Returns the CRC-32 of a range of `bytes()`. After a read error, `is_intact` returns false.
  uint32_t crc32(size_t threads, depute_bytes range, uint32_t before);
  // Gives `is_intact` the checksum of the contents as they were loaded.
  void expect(const Checksum& checksum) { expected_ = checksum; }

  // Whether the bytes are unchanged since they were mapped; once false, always false. If
  // `was_read`, they were in use since the last call, so a change that was later undone counts too.
  bool is_intact(size_t threads, bool was_read);

 private:
  MappedFile() = default;
  bool has_same_contents(size_t threads, const struct stat& now, bool was_read);
  void wait_for_writes(const struct stat& info) const;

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

// Whether a file's size or mtime differs between two calls of fstat.
bool was_modified(const struct stat& before, const struct stat& after);

}  // namespace depute
