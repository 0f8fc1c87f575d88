// Saves and restores a language model's state, such as its KV cache. The file has a Header, the
// tokens, the caller's note, the state's memory, and the CRC-32 of all of those.
//
// If a backend holds the state in its own memory, the file omits the state's memory, and the tokens
// must be run again after a restore.
#include "depute/crc32.hpp"
#include "runtime/host/atomic_write.hpp"
#include "runtime/host/file_bytes.hpp"
#include "runtime/llm/cached_model.hpp"

namespace depute {
namespace {

constexpr char kMagic[8] = {'D', 'P', 'S', 'T', 'A', 'T', 'E', '1'};

struct Header {
  char magic[8];
  // The checksum of the model's file, and the index of the alternative that was loaded. (A file may
  // hold several alternatives: the same model lowered for different backends.)
  uint32_t model, alternative;
  uint64_t count, end, is_long, note_size, state_size;
};

size_t total_size(const std::vector<Span<char>>& pieces) {
  size_t total = 0;
  for (const Span<char> piece : pieces) total += piece.size();
  return total;
}

uint32_t checksum_of(depute_module& module) {
  Checksum found{};
  Executor& executor = *module.executor;
  return executor.program().checksum(executor.context(), false, found).ok() ? found.crc : 0;
}

}  // namespace

Status CachedModel::save(const char* path, std::string_view note) const {
  const ModuleLock lock(*module_);
  const size_t count = can_roll_back(cached_.size()) ? cached_.size() : 0;
  const Filled filled = {count, count ? end_ : 0};
  const auto state = count ? buffers_.pieces(filled, true) : std::vector<Span<char>>();
  Header header = {{},
                   checksum_of(*module_),
                   uint32_t(module_->executor->alternative()),
                   count,
                   filled.end,
                   cached_is_long_,
                   note.size(),
                   total_size(state)};
  std::memcpy(header.magic, kMagic, sizeof(kMagic));
  std::vector<depute_bytes> chunks = {{&header, sizeof(header)},
                                      {cached_.data(), count * sizeof(int64_t)},
                                      {note.data(), note.size()}};
  for (const Span<char> piece : state) chunks.push_back({piece.data(), piece.size()});
  uint32_t crc = 0;
  for (const depute_bytes chunk : chunks) crc = crc32(chunk.data, chunk.size, crc);
  chunks.push_back({&crc, sizeof(crc)});
  return replace_files({{path, chunks}}, last_error);
}

Status CachedModel::restore(const char* path, std::string& note) {
  FileBytes file;
  DEPUTE_TRY(file.read(path, last_error));
  const auto invalid = [&](const char* why) {
    return last_error.fail(DEPUTE_INVALID_FILE, {"cannot restore ", path, ": ", why});
  };
  const char* at = static_cast<const char*>(file.bytes().data);
  const auto take = [&](void* to, size_t size) {
    std::copy_n(at, size, static_cast<char*>(to)), at += size;
  };
  Header header;
  uint32_t crc;
  if (file.bytes().size < sizeof(header) + sizeof(crc) || std::memcmp(at, kMagic, sizeof(kMagic))) {
    return invalid("it is no state that a language model saved");
  }
  const size_t size = file.bytes().size - sizeof(crc);
  std::memcpy(&crc, at + size, sizeof(crc));
  if (crc != crc32(at, size)) return invalid("it is damaged or truncated");
  take(&header, sizeof(header));
  const ModuleLock lock(*module_);
  const Filled filled = {size_t(header.count), size_t(header.end)};
  if (header.model != checksum_of(*module_) || header.count > header.end || header.end > context_ ||
      std::max(header.note_size, header.state_size) > size ||
      sizeof(header) + filled.count * sizeof(int64_t) + header.note_size + header.state_size !=
          size) {
    return invalid("another model's file saved it. Restore it with that file");
  }
  std::vector<int64_t> tokens(filled.count);
  take(tokens.data(), tokens.size() * sizeof(int64_t));
  note.resize(header.note_size);
  take(note.data(), note.size());
  const std::vector<Span<char>> state = buffers_.pieces(filled, true);
  if (header.alternative != module_->executor->alternative() || state.empty() ||
      header.state_size != total_size(state)) {
    return {};
  }
  for (const Span<char> piece : state) take(piece.data(), piece.size());
  cached_ = std::move(tokens), end_ = filled.end, cached_is_long_ = header.is_long;
  checkpoint_.filled = {}, known_rows_ = 0;
  return {};
}

}  // namespace depute
