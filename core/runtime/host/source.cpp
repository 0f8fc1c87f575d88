#include "runtime/host/source.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace depute {

Source::~Source() {
  if (mapped_) munmap(const_cast<void*>(bytes_.data), bytes_.size);
}

Status Source::map(const char* path, Message& message) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat info{};
  const char* problem = nullptr;
  if (fd < 0 || fstat(fd, &info) != 0) {
    problem = std::strerror(errno);
  } else if (!S_ISREG(info.st_mode)) {
    problem = S_ISDIR(info.st_mode) ? "it is a folder" : "it is not a regular file";
  } else if (info.st_size == 0) {
    borrow(nullptr, 0);
  } else if (void* data = mmap(nullptr, info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
             data != MAP_FAILED) {
    bytes_ = {data, static_cast<size_t>(info.st_size)};
    mapped_ = true;
  } else {
    problem = std::strerror(errno);
  }
  if (fd >= 0) close(fd);
  if (!problem) return {};
  message.clear();
  message.append({"cannot read ", path, ": ", problem, ". Check the path"});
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
  if (!mapped_ || start - file > bytes_.size || range.size > bytes_.size - (start - file)) return;
  const uintptr_t page = sysconf(_SC_PAGESIZE);
  const uintptr_t first = (start + page - 1) / page * page,
                  end = (start + range.size) / page * page;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_DONTNEED);
}

}  // namespace depute
