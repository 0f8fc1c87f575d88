// A read-only mapping of a file, which can tell whether the file has changed under it.
#pragma once

#include <memory>
#include <optional>

#include "runtime/host/parallel_crc.hpp"
#include "runtime/loader/program.hpp"

namespace depute {

class MappedFile {
 public:
  // The caller may close `fd` afterwards. A failure gives null and sets errno, which is EBUSY if
  // the file can be read but not safely mapped. posix/ and windows/ each implement this.
  static std::unique_ptr<MappedFile> map(int fd, int64_t offset, size_t size);
  MappedFile(const MappedFile&) = delete;
  virtual ~MappedFile() = default;

  depute_bytes bytes() const { return bytes_; }
  bool holds(depute_bytes range) const {
    const uintptr_t start = position_of(range);
    return start <= bytes_.size && range.size <= bytes_.size - start;
  }
  // Lets the system drop the pages of this range from memory.
  virtual void discard(depute_bytes range) const = 0;

  // Returns the CRC-32 of a range of `bytes()`. After a read error, `is_intact` returns false.
  uint32_t crc32(size_t threads, depute_bytes range, uint32_t before) {
    const auto crc = parallel_crc32(threads, fd_, offset_ + position_of(range), range.size, before);
    changed_ |= !crc;
    return crc.value_or(0);
  }
  // Gives `is_intact` the checksum of the contents as they were loaded.
  void expect(const Checksum& checksum) { expected_ = checksum; }

  // Whether the bytes are unchanged since they were mapped. Once false, it stays false. Set
  // `was_read` if the bytes were in use since the last call: then a change counts even if it was
  // undone.
  virtual bool is_intact(size_t threads, bool was_read) = 0;

 protected:
  MappedFile() = default;
  uintptr_t position_of(depute_bytes range) const {
    return reinterpret_cast<uintptr_t>(range.data) - reinterpret_cast<uintptr_t>(bytes_.data);
  }

  int fd_ = -1;
  int64_t offset_ = 0;
  depute_bytes bytes_{};
  std::optional<Checksum> expected_;
  bool changed_ = false;
};

}  // namespace depute
