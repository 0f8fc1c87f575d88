// The bytes of a file: mapped from a path, or borrowed from the caller.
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
  // Copies the bytes only if they are not aligned.
  void borrow(const void* data, size_t size);

  // `data` is null until one of those has succeeded.
  depute_bytes bytes() const { return bytes_; }
  // Lets the mapped pages inside this range leave memory.
  void discard(depute_bytes range) const;

 private:
  depute_bytes bytes_{};
  bool mapped_ = false;
  std::unique_ptr<std::max_align_t[]> copy_;
};

}  // namespace depute
