#include "runtime/loader/program.hpp"

#include "runtime/loader/limit_check.hpp"
#include "runtime/loader/schema.hpp"

namespace depute {
namespace {

using flat::Table;

// If false, loading skips `LimitCheck`, and named data is found by a linear search. Bare metal can
// afford that, since its small memory already bounds a program's size.
constexpr bool kFilesMayBeHuge = !kBareMetal;

constexpr size_t kLargestCopiedTables = 16 << 20;
constexpr char kCutShort[] = "; it is truncated. Copy or export it again";

template <class T>
T read(depute_bytes file, size_t at) {
  T value{};
  if (at + sizeof(T) <= file.size) {
    std::memcpy(&value, static_cast<const char*>(file.data) + at, sizeof(T));
  }
  return value;
}

std::string_view magic(depute_bytes file, size_t at) {
  return at + 4 <= file.size ? std::string_view(static_cast<const char*>(file.data) + at, 4) : "";
}

Status wrong_identifier(Context& ctx, depute_bytes file, const char* what, const char* wanted) {
  const std::string_view found = magic(file, 4);
  if (found.empty()) {
    return ctx.damaged(what, " has only ", file.size, " bytes, less than its header", kCutShort);
  }
  char shown[5] = {};
  for (size_t i = 0; i < 4; ++i) shown[i] = found[i] >= ' ' && found[i] <= '~' ? found[i] : '?';
  const char* remedy = "Make one with `depute export` or Program.save";
// These hints are left out on bare metal, to save flash.
#ifndef DEPUTE_BARE_METAL
  if (magic(file, 0) == "PK\3\4") {
    remedy = "This is a zip archive, such as a .pt or .pt2 file: convert it with `depute export`";
  } else if (found == "FT01") {
    remedy = "This is a .ptd file: load its .pte file, and give this one as the weights";
  } else if (found == "ET12") {
    remedy = "This is a .pte file: give the .ptd file that was saved with it";
  } else if (found.compare(0, 2, wanted, 2) == 0) {
    remedy = "This is another version of the format: export the model again";
  }
#endif
  return ctx.damaged(what, " has the identifier \"", shown, "\" where \"", wanted,
                     "\" was expected. ", remedy);
}

Status check_length(Context& ctx, depute_bytes file, const char* what, uint64_t start,
                    uint64_t size) {
  if (start <= file.size && size <= file.size - start) return {};
  return ctx.damaged(what, " has ", file.size, " bytes, but its header promises ", start + size,
                     kCutShort);
}

}  // namespace

Status Program::open(Context& ctx, depute_bytes file, depute_bytes weights) {
  program_.bytes = file;
  weights_.bytes = weights;
  DEPUTE_TRY(open_program(ctx));
  if (weights.data) DEPUTE_TRY(open_weights(ctx));
  LimitCheck limit_check(ctx);
  for (File* one : {&program_, &weights_}) {
    if (!kFilesMayBeHuge) break;
    DEPUTE_TRY(limit_check.named_data(one->named));
    DEPUTE_TRY(one->sort_keys(ctx));
  }
  if (program_.find(schema::kMetadataKey)) {
    depute_bytes bytes;
    DEPUTE_TRY(named_data(ctx, schema::kMetadataKey, bytes));
    DEPUTE_TRY(copy_if_mapped(ctx, bytes));
    metadata_ = {bytes.data, bytes.size};
    if (metadata_.identifier() != "DM01") {
      return ctx.damaged("the file's metadata is damaged or from a newer depute; upgrade depute");
    }
    method_metadata_ = metadata_.root().vector<Table>(schema::metadata::kMethods);
  }
  if (!kFilesMayBeHuge) return check(ctx);
  Status status = limit_check.plans(plans());
  if (status.ok()) status = limit_check.metadata(method_metadata_);
  DEPUTE_TRY(check(ctx));
  return status;
}

Status Program::verify(Context& ctx, Verify when) const {
  for (const bool of_weights : {false, true}) {
    if (when == Verify::kNever || (of_weights && !weights_.bytes.data)) break;
    const char* what = of_weights ? "the weights file" : "the file";
    Checksum stored;
    DEPUTE_TRY(checksum(ctx, of_weights, stored));
    if (!stored.after.data) {
      if (when == Verify::kIfPresent) continue;
      return ctx.unsupported(what, " has no checksum to verify: another tool wrote it, or it is ",
                             "damaged. Export it with depute, or load it unverified");
    }
    Platform& platform = ctx.platform();
    if (platform.crc32(stored.after, platform.crc32(stored.before, 0)) != stored.crc) {
      return ctx.damaged(what,
                         " does not match its checksum; it is damaged. Copy or export it again");
    }
  }
  return {};
}

Status Program::checksum(Context& ctx, bool of_weights, Checksum& found) const {
  const File& file = of_weights ? weights_ : program_;
  found = {};
  const char* const first = static_cast<const char*>(file.bytes.data);
  depute_bytes stored{};
  if (const Table entry =
          file.find(of_weights ? schema::kWeightsChecksumKey : schema::kChecksumKey)) {
    DEPUTE_TRY(file.segment(ctx, entry.get<uint32_t>(schema::named::kSegment), stored));
  } else if (kFilesMayBeHuge && !file.segments.empty()) {
    // A damaged key must not turn verification off, so also recognize the checksum by its place: it
    // is the last segment, has four bytes, and is followed by DEPUTE_OVERREAD bytes of padding.
    const Table last = file.segments[file.segments.size() - 1];
    if (last.get<uint64_t>(schema::segment::kSize) == sizeof(found.crc) &&
        last.get<uint64_t>(schema::segment::kOffset) + sizeof(found.crc) + DEPUTE_OVERREAD ==
            file.segments_size) {
      DEPUTE_TRY(file.segment(ctx, file.segments.size() - 1, stored));
    }
  }
  if (!stored.data) return {};
  // Take the file's end from its header, since the caller may pass more bytes, such as a whole
  // flash partition. If the header is damaged, the ranges stay in bounds and the CRC differs.
  const size_t before = static_cast<const char*>(stored.data) - first;
  const size_t after = before + stored.size, end = file.segment_base + file.segments_size;
  found = {
      {first, before}, {first + after, end > after ? end - after : 0}, read<uint32_t>(stored, 0)};
  return {};
}

Status Program::open_program(Context& ctx) {
  const depute_bytes file = program_.bytes;
  if (magic(file, 4) != "ET12") return wrong_identifier(ctx, file, "the file", "ET12");
  uint64_t size = file.size;
  if (magic(file, 8) == "eh00") {
    DEPUTE_TRY(check_length(ctx, file, "the file", 16, 16));
    size = read<uint64_t>(file, 16);
    program_.segment_base = read<uint64_t>(file, 24);
    program_.segments_size = read<uint32_t>(file, 12) >= 32 ? read<uint64_t>(file, 32) : 0;
    DEPUTE_TRY(check_length(ctx, file, "the file", program_.segment_base, program_.segments_size));
    DEPUTE_TRY(check_length(ctx, file, "the file", 0, size));
  }
  // Runs keep reading names, strings and dim orders from the FlatBuffer, so copy it out of a mapped
  // file, which could change. A FlatBuffer with inline weights is too large to copy.
  depute_bytes tables{file.data, static_cast<size_t>(size)};
  if (size <= kLargestCopiedTables) DEPUTE_TRY(copy_if_mapped(ctx, tables));
  program_.buffer = {tables.data, tables.size};
  const Table root = program_.buffer.root();
  program_.segments = root.vector<Table>(schema::program::kSegments);
  program_.named = root.vector<Table>(schema::program::kNamedData);
  return {};
}

Status Program::open_weights(Context& ctx) {
  const depute_bytes file = weights_.bytes;
  const char* what = "the weights file";
  if (magic(file, 4) != "FT01") return wrong_identifier(ctx, file, what, "FT01");
  DEPUTE_TRY(check_length(ctx, file, what, 8, 40));
  if (magic(file, 8) != "FH01") return ctx.damaged(what, " has a damaged header");
  weights_.segment_base = read<uint64_t>(file, 32);
  weights_.segments_size = read<uint64_t>(file, 40);
  DEPUTE_TRY(check_length(ctx, file, what, weights_.segment_base, weights_.segments_size));
  weights_.buffer = {file.data, file.size};
  const Table root = weights_.buffer.root();
  weights_.segments = root.vector<Table>(schema::weights::kSegments);
  weights_.named = root.vector<Table>(schema::weights::kNamedData);
  return {};
}

Status Program::check(Context& ctx) const {
  if (!program_.buffer.damaged() && !weights_.buffer.damaged() && !metadata_.damaged()) return {};
  return ctx.damaged(weights_.buffer.damaged() ? "the weights file" : "the file",
                     " points outside itself; it is damaged or truncated. Copy or export it again");
}

Status Program::check_weights_belong(Context& ctx) const {
  // Saving weights separately adds the key "weights.<digest>" to them, and names it in the program.
  constexpr std::string_view kPrefix = "weights.";
  constexpr size_t kDigestLength = 32;
  const std::string_view file(static_cast<const char*>(program_.bytes.data), program_.bytes.size);
  for (uint32_t i = 0; i < weights_.named.size(); ++i) {
    const std::string_view key = weights_.key(i);
    const bool is_digest = key.size() == kPrefix.size() + kDigestLength && key.find(kPrefix) == 0 &&
                           key.find_first_not_of("0123456789abcdef", kPrefix.size()) == key.npos;
    if (is_digest && file.find(key) == file.npos) {
      return ctx.damaged("the weights file was saved with another program, and this program holds ",
                         "its own weights. Load it without the .ptd file");
    }
  }
  return {};
}

flat::Vector<Table> Program::plans() const {
  return program_.buffer.root().vector<Table>(schema::program::kPlans);
}

Table Program::method_metadata(std::string_view name) const {
  for (Table method : method_metadata_) {
    if (method.string(schema::method::kName) == name) return method;
  }
  return {};
}

Status Program::File::segment(Context& ctx, uint64_t index, depute_bytes& found) const {
  if (index >= segments.size()) {
    return ctx.damaged("segment ", index, " is named, but there are ", segments.size());
  }
  const uint64_t offset = segments[index].get<uint64_t>(schema::segment::kOffset);
  const uint64_t size = segments[index].get<uint64_t>(schema::segment::kSize);
  DEPUTE_TRY(check_length(ctx, bytes, "the file", segment_base, offset));
  DEPUTE_TRY(check_length(ctx, bytes, "the file", segment_base + offset, size));
  found = {static_cast<const char*>(bytes.data) + segment_base + offset, static_cast<size_t>(size)};
  return {};
}

std::string_view Program::File::key(uint32_t index) const {
  return named[index].string(schema::named::kKey);
}

Status Program::File::sort_keys(Context& ctx) {
  DEPUTE_TRY(ctx.allocate(named.size(), by_key));
  for (uint32_t i = 0; i < by_key.size(); ++i) by_key[i] = i;
  // A heap sort is less code than std::sort.
  const auto before = [this](uint32_t a, uint32_t b) { return key(a) < key(b); };
  std::make_heap(by_key.begin(), by_key.end(), before);
  std::sort_heap(by_key.begin(), by_key.end(), before);
  return {};
}

Table Program::File::find(std::string_view wanted) const {
  if (!kFilesMayBeHuge) {
    for (uint32_t i = 0; i < named.size(); ++i) {
      if (key(i) == wanted) return named[i];
    }
    return {};
  }
  const uint32_t* found = std::partition_point(by_key.begin(), by_key.end(),
                                               [&](uint32_t i) { return key(i) < wanted; });
  return found != by_key.end() && key(*found) == wanted ? named[*found] : Table();
}

Status Program::in_segment(Context& ctx, Table offsets, uint32_t index, size_t size,
                           const void*& data) const {
  depute_bytes segment;
  DEPUTE_TRY(program_.segment(ctx, offsets.get<uint32_t>(schema::offsets::kSegment), segment));
  const auto starts = offsets.vector<uint64_t>(schema::offsets::kOffsets);
  if (index >= starts.size() || starts[index] > segment.size ||
      size > segment.size - starts[index]) {
    return ctx.damaged("tensor data number ", index, ", of ", size,
                       " bytes, is not in its segment");
  }
  data = static_cast<const char*>(segment.data) + starts[index];
  return {};
}

Status Program::constant(Context& ctx, uint32_t index, size_t size, const void*& data) const {
  const Table root = program_.buffer.root();
  const auto inline_buffers = root.vector<Table>(schema::program::kConstantBuffers);
  if (inline_buffers.empty()) {
    return in_segment(ctx, root.table(schema::program::kConstants), index, size, data);
  }
  const auto bytes = inline_buffers[index].vector<uint8_t>(0);
  if (bytes.size() < size) return ctx.damaged("constant ", index, " is shorter than its tensor");
  data = bytes.bytes();
  return {};
}

Status Program::initial_value(Context& ctx, uint64_t table, uint32_t index, size_t size,
                              const void*& data) const {
  const auto tables = program_.buffer.root().vector<Table>(schema::program::kMutableData);
  return in_segment(ctx, tables[table], index, size, data);
}

Status Program::blob(Context& ctx, Table reference, depute_bytes& found) const {
  const uint32_t index = reference.get<uint32_t>(schema::blob::kIndex);
  if (reference.get<int8_t>(schema::blob::kInSegment)) return program_.segment(ctx, index, found);
  const auto blobs = program_.buffer.root().vector<Table>(schema::program::kInlineBlobs);
  const auto bytes = blobs[index].vector<uint8_t>(0);
  found = {bytes.bytes(), bytes.size()};
  return check(ctx);
}

Status Program::named_data(Context& ctx, std::string_view key, depute_bytes& found) const {
  for (const File* file : {&program_, &weights_}) {
    if (const Table entry = file->find(key)) {
      return file->segment(ctx, entry.get<uint32_t>(schema::named::kSegment), found);
    }
  }
  return ctx.damaged("the data \"", key,
                     weights_.bytes.data
                         ? "\" is not in the weights file; give the one saved with this program"
                         : "\" is not in the file; if its weights were saved apart, give the .ptd "
                           "file as `weights`");
}

Status Program::allow_overread(Context& ctx, depute_bytes& data) const {
  const uintptr_t start = reinterpret_cast<uintptr_t>(data.data);
  for (const File* file : {&program_, &weights_}) {
    const uintptr_t first = reinterpret_cast<uintptr_t>(file->bytes.data);
    if (start >= first && start - first + data.size + DEPUTE_OVERREAD <= file->bytes.size)
      return {};
  }
  if (page_allows_overread(data.data, data.size)) return {};
  void* copy;
  DEPUTE_TRY(ctx.allocate_data(data.size, copy));
  if (data.size) std::memcpy(copy, data.data, data.size);
  data.data = copy;
  return {};
}

}  // namespace depute
