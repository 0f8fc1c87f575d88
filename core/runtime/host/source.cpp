#include "runtime/host/source.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace depute {

Source::~Source() { unmap(); }

void Source::unmap() {
  if (mapping_.data) munmap(const_cast<void*>(mapping_.data), mapping_.size);
  mapping_ = {};
}

const char* Source::map_range(int fd, int64_t offset, int64_t length) {
  struct stat info{};
  if (fstat(fd, &info) != 0) return std::strerror(errno);
  if (S_ISDIR(info.st_mode)) return "it is a folder";
  if (!S_ISREG(info.st_mode)) return "it is not a regular file";
  if (offset < 0 || offset > info.st_size || length < -1 || length > info.st_size - offset) {
    return "that range is not inside the file";
  }
  if (length == -1) length = info.st_size - offset;
  if (length == 0) return borrow(nullptr, 0), nullptr;
  const int64_t lead = offset % sysconf(_SC_PAGESIZE), start = offset - lead;
  const size_t size = lead + length;
  if (size != static_cast<uint64_t>(lead + length) || start != static_cast<off_t>(start)) {
    return "it is too large for a 32-bit process";
  }
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd, start);
  if (data == MAP_FAILED) return std::strerror(errno);
  mapping_ = {data, size};
  borrow(static_cast<char*>(data) + lead, length);
  if (copy_) unmap();
  return nullptr;
}

Status Source::map(const char* path, Message& message) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  const char* problem = fd < 0 ? std::strerror(errno) : map_range(fd, 0, -1);
  if (fd >= 0) close(fd);
  if (!problem) return {};
  message.clear();
  message.append({"cannot read ", path, ": ", problem, ". Check the path"});
  return {DEPUTE_IO_FAILED};
}

Status Source::map(int fd, int64_t offset, int64_t length, Message& message) {
  const char* problem = map_range(fd, offset, length);
  if (!problem) return {};
  message.clear();
  message.append({"cannot read the file descriptor ", fd, " at the offset ", offset,
                  " with the length ", length, ": ", problem});
  return {DEPUTE_IO_FAILED};
}

void Source::borrow(const void* data, size_t size) {
  bytes_ = {data, size};
  if (data && reinterpret_cast<uintptr_t>(data) % 16 == 0) return;
  copy_.reset(new std::max_align_t[size / sizeof(std::max_align_t) + 1]);
  if (data) std::memcpy(copy_.get(), data, size);
  bytes_ = {copy_.get(), data ? size : 0};
}

void Source::discard(depute_bytes range) const {
  const uintptr_t file = reinterpret_cast<uintptr_t>(bytes_.data);
  const uintptr_t start = reinterpret_cast<uintptr_t>(range.data);
  if (!mapping_.data) return;
  if (start - file > bytes_.size || range.size > bytes_.size - (start - file)) return;
  const uintptr_t page = sysconf(_SC_PAGESIZE);
  const uintptr_t first = (start + page - 1) / page * page,
                  end = (start + range.size) / page * page;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_DONTNEED);
}

}  // namespace depute
