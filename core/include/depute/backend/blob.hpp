// Checks for a blob, the untrusted bytes that a backend's compiler stored in the model file.
#pragma once

#include <string_view>

#include "depute/backend/failure.hpp"
#include "depute/crc32.hpp"

namespace depute {
inline namespace for_backends {

// Fails with "the blob is damaged: `problem`" unless the condition holds.
inline void check_blob(bool condition, const char* problem) {
  if (!condition) fail(DEPUTE_INVALID_FILE, "the blob is damaged: ", problem);
}

// Refuses a blob of another format version, and tells the user to upgrade `package`.
inline void check_version(uint32_t found, uint32_t supported, const char* package,
                          depute_status status = DEPUTE_UNSUPPORTED) {
  if (found == supported) return;
  fail(status, "the blob has version ", found, ", and this plugin reads version ", supported,
       "; upgrade ", package);
}

inline void check_crc(depute_bytes bytes, uint32_t expected) {
  check_blob(crc32(bytes.data, bytes.size) == expected, "its checksum is wrong");
}

// Reads a blob from front to back. Any read past the end fails.
class BlobReader {
 public:
  explicit BlobReader(depute_bytes blob) : rest_(blob) {}

  depute_bytes rest() const { return rest_; }
  depute_bytes take(size_t size) {
    check_blob(size <= rest_.size, "it is cut short");
    const char* start = static_cast<const char*>(rest_.data);
    rest_ = {start + size, rest_.size - size};
    return {start, size};
  }
  // Reads a number in this machine's byte order. The number need not be aligned.
  template <class Number = uint32_t>
  Number read() {
    Number number;
    std::memcpy(&number, take(sizeof(number)).data, sizeof(number));
    return number;
  }
  void expect_magic(std::string_view magic) {
    require(!std::memcmp(take(magic.size()).data, magic.data(), magic.size()),
            "the blob is damaged: it lacks the identifier ", magic);
  }

 private:
  depute_bytes rest_;
};

// Verifies the CRC-32 in the last four bytes of a blob, and returns the bytes that it covers.
inline depute_bytes strip_crc(depute_bytes blob) {
  BlobReader reader(blob);
  const depute_bytes payload = reader.take(blob.size < 4 ? 0 : blob.size - 4);
  check_crc(payload, reader.read());
  return payload;
}

}  // namespace for_backends
}  // namespace depute
