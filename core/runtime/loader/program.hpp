// Program: bounds-checked access to a .pte file, and to the .ptd file that may hold its weights.
#pragma once

#include "depute/flatbuffer.hpp"
#include "runtime/context.hpp"

namespace depute {

// When checksums are verified. kAlways refuses a file that has none.
enum class Verify { kIfPresent, kAlways, kNever };

// A file's stored CRC-32, and the bytes that it covers: those before and after the CRC itself.
struct Checksum {
  depute_bytes before, after;
  uint32_t crc;
};

class Program {
 public:
  Program() = default;
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  // The bytes must outlive the Program, and be aligned to 16. `weights` may be empty.
  Status open(Context& ctx, depute_bytes file, depute_bytes weights);

  // Reads both files whole, and compares them with their checksums.
  Status verify(Context& ctx, Verify when) const;
  // Finds the checksum of the .pte or the .ptd file. `found.after.data` is null if there is none.
  Status checksum(Context& ctx, bool of_weights, Checksum& found) const;

  // A plan is the file's description of one method: its values, instructions and delegates.
  flat::Vector<flat::Table> plans() const;
  // Returns depute's metadata for a method. A file that ExecuTorch wrote has none.
  flat::Table method_metadata(std::string_view name) const;
  // Fails if anything read so far was out of bounds.
  Status check(Context& ctx) const;
  // Fails if the .ptd file was saved with another program, even if this one reads nothing from it.
  Status check_weights_belong(Context& ctx) const;

  Status constant(Context& ctx, uint32_t index, size_t size, const void*& data) const;
  Status initial_value(Context& ctx, uint64_t table, uint32_t index, size_t size,
                       const void*& data) const;
  Status blob(Context& ctx, flat::Table reference, depute_bytes& found) const;
  Status named_data(Context& ctx, std::string_view key, depute_bytes& found) const;
  // Kernels may read DEPUTE_OVERREAD bytes past the end of their data. If the bytes after `data`
  // may be unreadable, this replaces `data` with a padded copy.
  Status allow_overread(Context& ctx, depute_bytes& data) const;

 private:
  // The two kinds of file are laid out alike: a FlatBuffer, then the segments that it lists.
  struct File {
    depute_bytes bytes{};
    flat::Buffer buffer;
    // `segments_size` is 0 if the header does not give it.
    uint64_t segment_base = 0, segments_size = 0;
    flat::Vector<flat::Table> segments, named;
    // Indices into `named`, sorted by key.
    Span<uint32_t> by_key;

    std::string_view key(uint32_t index) const;
    Status sort_keys(Context& ctx);
    Status segment(Context& ctx, uint64_t index, depute_bytes& found) const;
    flat::Table find(std::string_view key) const;
  };

  Status open_program(Context& ctx);
  Status open_weights(Context& ctx);
  Status in_segment(Context& ctx, flat::Table offsets, uint32_t index, size_t size,
                    const void*& data) const;

  File program_, weights_;
  flat::Buffer metadata_;
  flat::Vector<flat::Table> method_metadata_;
};

// Copies bytes out of a mapped file, so that overwriting the file cannot change what was checked.
inline Status copy_if_mapped(Context& ctx, depute_bytes& data) {
  if (!ctx.platform().is_mapped(data)) return {};
  void* copy;
  DEPUTE_TRY(ctx.allocate_data(data.size, copy));
  std::memcpy(copy, data.data, data.size);
  ctx.platform().discard(data);
  data.data = copy;
  return {};
}

// Whether the DEPUTE_OVERREAD bytes after this range are on its last page, and so can be read.
inline bool page_allows_overread(const void* data, size_t size) {
  constexpr uintptr_t kSmallestPage = 4096;
  const uintptr_t last = reinterpret_cast<uintptr_t>(data) + size - 1;
  return size && last % kSmallestPage < kSmallestPage - DEPUTE_OVERREAD;
}

}  // namespace depute
