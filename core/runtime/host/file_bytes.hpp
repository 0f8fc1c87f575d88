// The bytes of a file: read or mapped from a path or a descriptor, or borrowed from the caller.
#pragma once

#include <memory>
#include <string>

#include "runtime/host/mapped_file.hpp"

namespace depute {

class Source {
 public:
  // A large file is mapped. A small one is copied, which spares its runs the check for changes.
  Status open(const char* path, Message& message);
  // A `length` of -1 means the rest of the file.
  Status open(int fd, int64_t offset, int64_t length, Message& message);
  // Copies the file, whatever its size.
  Status read(const char* path, Message& message);
  // Copies the bytes only if they are not aligned.
  void borrow(const void* data, size_t size);

  // `data` is null until one of those has succeeded.
  depute_bytes bytes() const { return bytes_; }
  // Null unless the bytes are mapped.
  MappedFile* mapped() const { return mapped_.get(); }
  // Empty unless the file was opened by its path.
  const std::string& path() const { return path_; }

 private:
  Status open_path(const char* path, size_t largest_copy, Message& message);
  // Returns what went wrong, or null.
  const char* open_range(int fd, int64_t offset, int64_t length, size_t largest_copy);
  void* allocate_copy(size_t size);

  depute_bytes bytes_{};
  std::string path_;
  std::unique_ptr<MappedFile> mapped_;
  std::unique_ptr<std::max_align_t[]> copy_;
};

}  // namespace depute
