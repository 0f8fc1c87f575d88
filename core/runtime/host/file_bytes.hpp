// FileBytes: a file's contents, read or mapped from a path or a descriptor, or lent by the caller.
#pragma once

#include <memory>
#include <string>

#include "runtime/host/mapped_file.hpp"

namespace depute {

class FileBytes {
 public:
  // Maps a large file. A small file is copied, so that runs need not check whether it has changed.
  Status open(const char* path, Message& message);
  // A `length` of -1 means the rest of the file.
  Status open(int fd, int64_t offset, int64_t length, Message& message);
  // Copies the file, whatever its size.
  Status read(const char* path, Message& message);
  // Uses the caller's bytes in place, or copies them if they are not aligned to 16.
  void borrow(const void* data, size_t size);

  // The data is null until the file has been opened, read or borrowed.
  depute_bytes bytes() const { return bytes_; }
  // Null unless the bytes are mapped.
  MappedFile* mapped() const { return mapped_.get(); }
  // Empty unless the file was opened by its path.
  const std::string& path() const { return path_; }

 private:
  Status open_path(const char* path, size_t largest_copy, Message& message);
  // Returns null on success, and otherwise the reason for the failure.
  const char* open_range(int fd, int64_t offset, int64_t length, size_t largest_copy);
  void* allocate_copy(size_t size);

  depute_bytes bytes_{};
  std::string path_;
  std::unique_ptr<MappedFile> mapped_;
  std::unique_ptr<std::max_align_t[]> copy_;
};

}  // namespace depute
