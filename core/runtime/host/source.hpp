// The bytes of a file: mapped from a path or a descriptor, or borrowed from the caller.
#pragma once

#include <memory>

#include "runtime/status.hpp"

namespace depute {

class Source {
 public:
  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  ~Source();

  Status map(const char* path, Message& message);
  // A `length` of -1 means the rest of the file.
  Status map(int fd, int64_t offset, int64_t length, Message& message);
  // Copies the bytes only if they are not aligned.
  void borrow(const void* data, size_t size);

  // `data` is null until one of those has succeeded.
  depute_bytes bytes() const { return bytes_; }
  // Lets the mapped pages inside this range leave memory.
  void discard(depute_bytes range) const;

 private:
  // Returns what went wrong, or null.
  const char* map_range(int fd, int64_t offset, int64_t length);
  void unmap();

  depute_bytes bytes_{};
  // Starts at a page, so it may start before `bytes_`.
  depute_bytes mapping_{};
  std::unique_ptr<std::max_align_t[]> copy_;
};

}  // namespace depute
