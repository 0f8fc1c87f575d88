#include "runtime/host/file_bytes.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <new>

#include "runtime/host/parallel_crc.hpp"

namespace depute {
namespace {

constexpr size_t kLargestCopy = 1 << 20;
constexpr size_t kAlignment = 16;

}  // namespace

void* FileBytes::allocate_copy(size_t size) {
  copy_.reset(new (std::nothrow)
                  std::max_align_t[(size + DEPUTE_OVERREAD) / sizeof(std::max_align_t) + 1]);
  bytes_ = {copy_.get(), copy_ ? size : 0};
  return copy_.get();
}

const char* FileBytes::open_range(int fd, int64_t offset, int64_t length, size_t largest_copy) {
  struct stat info{}, after{};
  if (fstat(fd, &info) != 0) return std::strerror(errno);
  if (S_ISDIR(info.st_mode)) return "it is a folder";
  if (!S_ISREG(info.st_mode)) return "it is not a regular file";
  if (offset < 0 || offset > info.st_size || length < -1 || length > info.st_size - offset) {
    return "that range is not inside the file";
  }
  if (length == -1) length = info.st_size - offset;
  if (length > PTRDIFF_MAX || offset + length != static_cast<off_t>(offset + length)) {
    return "it is too large for a 32-bit process";
  }
  const size_t size = length;
  if (size > largest_copy && offset % kAlignment == 0) {
    if (!(mapped_ = MappedFile::map(fd, info, offset, size))) return std::strerror(errno);
    bytes_ = mapped_->bytes();
    return nullptr;
  }
  if (!allocate_copy(size)) return std::strerror(ENOMEM);
  const int error = read_fully(fd, copy_.get(), size, offset) ? 0 : errno;
  if (fstat(fd, &after) == 0 && was_modified(info, after)) return "it changed as it was being read";
  return error ? std::strerror(error) : nullptr;
}

Status FileBytes::open_path(const char* path, size_t largest_copy, Message& message) {
  path_ = path;
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int fd = ::open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  const char* problem = fd < 0 ? std::strerror(errno) : open_range(fd, 0, -1, largest_copy);
  if (fd >= 0) close(fd);
  if (!problem) return {};
  return message.fail(DEPUTE_IO_FAILED, {"cannot read ", path, ": ", problem, ". Check the path"});
}

Status FileBytes::open(const char* path, Message& message) {
  return open_path(path, kLargestCopy, message);
}

Status FileBytes::read(const char* path, Message& message) {
  return open_path(path, SIZE_MAX, message);
}

Status FileBytes::open(int fd, int64_t offset, int64_t length, Message& message) {
  const char* problem = open_range(fd, offset, length, kLargestCopy);
  if (!problem) return {};
  return message.fail(DEPUTE_IO_FAILED, {"cannot read the file descriptor ", fd, " at the offset ",
                                         offset, " with the length ", length, ": ", problem});
}

void FileBytes::borrow(const void* data, size_t size) {
  bytes_ = {data, size};
  if (data && reinterpret_cast<uintptr_t>(data) % kAlignment == 0) return;
  if (!allocate_copy(data ? size : 0)) throw std::bad_alloc();
  if (data) std::memcpy(copy_.get(), data, size);
}

}  // namespace depute
