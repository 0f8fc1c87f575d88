// The steps of a tokenizer, each of which is built from its part of tokenizer.json.
#pragma once

#include <functional>
#include <unordered_map>

#include "runtime/text/pattern.hpp"

namespace depute::text {

// The largest text that can be tokenized, and the most bytes that any step or decoding may produce.
inline constexpr size_t kMaxTextBytes = 16 << 20, kMaxGrownBytes = 4 * kMaxTextBytes;

inline void check_growth(size_t size) {
  if (size <= kMaxGrownBytes) return;
  fail(DEPUTE_INVALID_ARGUMENT, {"the tokenizer grows the text past ", kMaxGrownBytes, " bytes"});
}

// A range of bytes in the caller's text.
struct Origin {
  uint32_t start, end;
};

// Text that remembers, for each of its bytes, which character of the caller's text it came from.
struct AlignedText {
  std::string bytes;
  std::vector<Origin> origins;

  void append(std::string_view more, Origin origin) {
    check_growth(bytes.size() + more.size());
    bytes += more;
    origins.insert(origins.end(), more.size(), origin);
  }
  void append(const AlignedText& other, Range range) {
    bytes.append(other.bytes, range.start, range.end - range.start);
    origins.insert(origins.end(), other.origins.begin() + range.start,
                   other.origins.begin() + range.end);
  }
  AlignedText slice(Range range) const {
    AlignedText part;
    return part.append(*this, range), part;
  }
};

// Text that is split into words. No word is empty.
struct Words {
  AlignedText text;
  std::vector<Range> ranges;
};

// A token of one word, with its range in that word.
struct WordToken {
  int32_t id;
  Range range;
};

struct Vocabulary {
  std::unordered_map<std::string, int32_t> ids;

  // Returns -1 if there is no such token.
  int32_t find(const std::string& token) const {
    const auto found = ids.find(token);
    return found == ids.end() ? -1 : found->second;
  }
};

using Normalizer = std::function<AlignedText(const AlignedText&)>;
using PreTokenizer = std::function<Words(Words)>;
using WordModel = std::function<void(std::string_view word, std::vector<WordToken>& tokens)>;
using Strings = std::vector<std::string>;
using Decoder = std::function<Strings(Strings)>;

Normalizer make_normalizer(const Json& json);
PreTokenizer make_pre_tokenizer(const Json& json);
// Fills `vocabulary`, which must outlive the model.
WordModel make_word_model(const Json& json, Vocabulary& vocabulary);
Decoder make_decoder(const Json& json);

// Flattens `json` into a list of steps. A null gives no steps, and a step of type "Sequence" is
// replaced with the steps that it lists under `key`.
inline std::vector<const Json*> steps_of(const Json& json, const char* key) {
  std::vector<const Json*> steps, pending = {&json};
  while (!pending.empty()) {
    const Json& step = *pending.back();
    pending.pop_back();
    if (step.is_null()) continue;
    if (step.at("type") != "Sequence") {
      steps.push_back(&step);
      continue;
    }
    const Json& inner = step.at(key);
    for (size_t i = inner.size(); i--;) pending.push_back(&inner.at(i));
  }
  if (steps.size() > 64) fail(DEPUTE_UNSUPPORTED, {"the tokenizer has over 64 ", key});
  return steps;
}

[[noreturn]] inline void fail_unknown(const char* kind, std::string_view name) {
  fail(DEPUTE_UNSUPPORTED, {"the tokenizer has the ", kind, " \"", name, "\", which depute lacks"});
}

// Byte-level tokenizers spell each byte as one printable character.
inline int32_t character_for_byte(uint8_t byte) {
  if (byte <= ' ') return 256 + byte;
  if (byte >= 0x7F && byte <= 0xA0) return 256 + 33 + (byte - 0x7F);
  return byte == 0xAD ? 256 + 33 + 34 : byte;
}

// A trie of bytes, for finding which of its keys are prefixes of a text.
class Trie {
 public:
  void add(std::string_view key, int32_t value) {
    uint64_t node = 0;
    for (const uint8_t byte : key) {
      node = children_.try_emplace(node << 8 | byte, values_.size()).first->second;
      if (node == values_.size()) values_.push_back(-1);
    }
    values_[node] = value;
  }

  // Calls `use(value, size)` for each key that is a prefix of `text`, shortest first.
  template <class Use>
  void prefixes(std::string_view text, const Use& use) const {
    uint64_t node = 0;
    for (size_t size = 1; size <= text.size(); ++size) {
      const auto child = children_.find(node << 8 | static_cast<uint8_t>(text[size - 1]));
      if (child == children_.end()) return;
      if (values_[node = child->second] >= 0) use(values_[node], size);
    }
  }

 private:
  std::unordered_map<uint64_t, uint32_t> children_;
  std::vector<int32_t> values_ = {-1};
};

}  // namespace depute::text
