#include "runtime/host/file_bytes.hpp"

#include <cerrno>
#include <cstring>
#include <new>

#include "runtime/host/os.hpp"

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
  os::FileInfo info, after;
  if (!os::file_info(fd, info)) return std::strerror(errno);
  if (info.kind == os::FileInfo::kFolder) return "it is a folder";
  if (info.kind != os::FileInfo::kRegular) return "it is not a regular file";
  if (offset < 0 || offset > info.size || length < -1 || length > info.size - offset) {
    return "that range is not inside the file";
  }
  if (length == -1) length = info.size - offset;
  if (offset + length > PTRDIFF_MAX) return "it is too large for a 32-bit process";
  const size_t size = length;
  if (size > largest_copy && offset % kAlignment == 0) {
    if ((mapped_ = MappedFile::map(fd, offset, size))) {
      bytes_ = mapped_->bytes();
      return nullptr;
    }
    if (errno != EBUSY) return std::strerror(errno);
  }
  if (!allocate_copy(size)) return std::strerror(ENOMEM);
  const int error = os::read_fully(fd, copy_.get(), size, offset) ? 0 : errno;
  if (os::file_info(fd, after) && (after.size != info.size || after.modified != info.modified)) {
    return "it changed as it was being read";
  }
  return error ? std::strerror(error) : nullptr;
}

Status FileBytes::open_path(const char* path, size_t largest_copy, Message& message) {
  path_ = path;
  const int fd = os::open_to_read(path);
  const char* problem = fd < 0 ? std::strerror(errno) : open_range(fd, 0, -1, largest_copy);
  if (fd >= 0) os::close(fd);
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
