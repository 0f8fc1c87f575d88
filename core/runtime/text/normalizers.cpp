// Normalizers, which rewrite a text before it is split into words.
#include "runtime/text/steps.hpp"

namespace depute::text {
namespace {

struct Letter {
  int32_t code;
  int combining_class;
  Origin origin;
};

std::vector<Letter> decomposed(const AlignedText& text, bool compatible) {
  const auto options = utf8proc_option_t(UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0));
  std::vector<Letter> letters;
  for_each_character(text.bytes, [&](int32_t code, size_t at, size_t) {
    int32_t parts[32] = {code};
    const bool splits = code >= 0x80 && has(Property::kDecomposable, code);
    const auto count = splits ? utf8proc_decompose_char(code, parts, 32, options, nullptr) : 1;
    check_growth(letters.size());
    for (const int32_t part : Span<int32_t>(parts, count)) {
      const bool combines = part >= 0x80 && has(Property::kCombining, part);
      const int order = combines ? utf8proc_get_property(part)->combining_class : 0;
      letters.push_back({part, order, text.origins[at]});
    }
  });
  const auto is_base = [](const Letter& letter) { return letter.combining_class == 0; };
  for (auto mark = letters.begin(); mark != letters.end();) {
    mark = std::find_if_not(mark, letters.end(), is_base);
    const auto end = std::find_if(mark, letters.end(), is_base);
    std::stable_sort(mark, end,
                     [](auto& a, auto& b) { return a.combining_class < b.combining_class; });
    mark = end;
  }
  return letters;
}

// Returns the canonical composition of two code points, or 0 if they have none.
int32_t composite(int32_t base, int32_t next) {
  int32_t pair[] = {base, next};
  const auto options = utf8proc_option_t(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  // utf8proc mistakes U+11A7 for a Hangul trailing consonant, and would drop it.
  const bool joins =
      next >= 0x80 && next != 0x11A7 && utf8proc_normalize_utf32(pair, 2, options) == 1;
  return joins && has(Property::kDecomposable, pair[0]) ? pair[0] : 0;
}

std::vector<Letter> composed(const std::vector<Letter>& letters) {
  std::vector<Letter> result;
  size_t base = 0;
  for (const Letter& letter : letters) {
    const bool has_base = !result.empty() && result[base].combining_class == 0;
    if (has_base &&
        (base + 1 == result.size() || result.back().combining_class < letter.combining_class)) {
      if (const int32_t code = composite(result[base].code, letter.code)) {
        result[base].code = code;
        continue;
      }
    }
    if (letter.combining_class == 0) base = result.size();
    result.push_back(letter);
  }
  return result;
}

Normalizer normal_form(bool compatible, bool composes) {
  return [=](const AlignedText& text) {
    const std::vector<Letter> parts = decomposed(text, compatible);
    AlignedText result;
    for (const Letter& letter : composes ? composed(parts) : parts) {
      result.append(utf8(letter.code), letter.origin);
    }
    return result;
  };
}

// Replaces each character with `change(code, character)`.
template <class Change>
Normalizer by_character(Change change) {
  return [=](const AlignedText& text) {
    AlignedText result;
    for_each_character(text.bytes, [&](int32_t code, size_t at, size_t size) {
      result.append(change(code, std::string_view(text.bytes).substr(at, size)), text.origins[at]);
    });
    return result;
  };
}

Normalizer without(Property property) {
  return by_character(
      [=](int32_t code, std::string_view c) { return has(property, code) ? "" : c; });
}

Normalizer to_lowercase() {
  return by_character([](int32_t code, std::string_view) { return lowercase(code); });
}

bool is_chinese(int32_t code) {
  constexpr int32_t kEdges[] = {0x3400,  0x4DC0,  0x4E00,  0xA000,  0xF900,  0xFB00,  0x20000,
                                0x2A6E0, 0x2A700, 0x2B820, 0x2B920, 0x2CEB0, 0x2F800, 0x2FA20};
  return (std::upper_bound(std::begin(kEdges), std::end(kEdges), code) - kEdges) % 2;
}

void add_bert_steps(const Json& json, std::vector<Normalizer>& steps) {
  const bool cleans = json.at("clean_text"), spaces = json.at("handle_chinese_chars");
  steps.push_back(by_character([=](int32_t code, std::string_view c) -> std::string {
    if (cleans && has(Property::kControl, code)) return "";
    if (cleans && is_space(code)) return " ";
    return spaces && is_chinese(code) ? " " + std::string(c) + " " : std::string(c);
  }));
  const bool lowers = json.at("lowercase");
  if (member(json, "strip_accents", lowers)) {
    steps.insert(steps.end(), {normal_form(false, false), without(Property::kNonspacingMark)});
  }
  if (lowers) steps.push_back(to_lowercase());
}

Normalizer stripping(bool left, bool right) {
  return [=](const AlignedText& text) {
    Range kept{text.bytes.size(), 0};
    for_each_character(text.bytes, [&](int32_t code, size_t at, size_t size) {
      if (!is_space(code)) kept = {std::min(kept.start, at), at + size};
    });
    kept = {left ? kept.start : 0, right ? kept.end : text.bytes.size()};
    return kept.start < kept.end ? text.slice(kept) : AlignedText{};
  };
}

Normalizer replacing(Pattern pattern, std::string content) {
  return [=](const AlignedText& text) {
    AlignedText result;
    size_t done = 0;
    for (const Range match : pattern.find_all(text.bytes)) {
      result.append(text, {done, match.start});
      result.append(content, text.origins[std::max<size_t>(done = match.end, 1) - 1]);
    }
    return result.append(text, {done, text.bytes.size()}), result;
  };
}

Normalizer prepending(std::string prefix) {
  return [=](const AlignedText& text) {
    AlignedText result;
    if (!text.bytes.empty()) result.append(prefix, text.origins[0]);
    return result.append(text, {0, text.bytes.size()}), result;
  };
}

std::string from_base64(std::string_view digits) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t bits = 0, count = 0;
  for (const char digit : digits.substr(0, digits.find('='))) {
    bits = bits << 6 | (kDigits.find(digit) & 63);
    if ((count += 6) >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return bytes;
}

// SentencePiece's table of replacements. It holds the size of a double-array trie, the trie's
// 32-bit units, and then the replacements, each of which ends with a NUL.
class CharacterMap {
 public:
  explicit CharacterMap(const std::string& base64) : data_(from_base64(base64)) {
    const size_t start = 4 + size_t{word(0)};
    if (start > data_.size() || !is_utf8(strings_ = data_.substr(start))) damaged();
  }

  AlignedText operator()(const AlignedText& text) const {
    AlignedText result;
    const std::string_view bytes = text.bytes;
    for (size_t start = 0, end; start < bytes.size(); start = end) {
      end = end_of_grapheme(bytes, start);
      const std::string_view grapheme = bytes.substr(start, end - start);
      // Like the `tokenizers` library, first look up a grapheme of under 6 bytes as a whole.
      // Otherwise look up each of its characters.
      if (const char* whole = grapheme.size() < 6 ? find(grapheme) : nullptr) {
        result.append(whole, text.origins[start]);
        continue;
      }
      for_each_character(grapheme, [&](int32_t, size_t at, size_t size) {
        const char* found = find(grapheme.substr(at, size));
        result.append(found ? found : grapheme.substr(at, size), text.origins[start + at]);
      });
    }
    return result;
  }

 private:
  [[noreturn]] static void damaged() {
    fail(DEPUTE_INVALID_FILE, {"the tokenizer's precompiled_charsmap is damaged"});
  }

  static size_t end_of_grapheme(std::string_view text, size_t at) {
    int32_t state = 0;
    for (Character last = character_at(text, at); (at += last.size) < text.size();) {
      const Character next = character_at(text, at);
      if (utf8proc_grapheme_break_stateful(last.code, next.code, &state)) break;
      last = next;
    }
    return at;
  }

  uint32_t word(size_t index) const {
    if (index >= data_.size() / 4) damaged();
    uint32_t value;
    return std::memcpy(&value, data_.data() + 4 * index, 4), value;
  }

  // Returns the replacement for the shortest prefix of `key` that has one, or null.
  const char* find(std::string_view key) const {
    const auto offset = [](uint32_t unit) { return unit >> 10 << ((unit & 512) >> 6); };
    size_t node = offset(word(1));
    for (const uint8_t byte : key) {
      const uint32_t unit = word(1 + (node ^= byte));
      if (!byte || (unit & 0x800000FF) != byte) break;
      node ^= offset(unit);
      if (!(unit & 256)) continue;
      const size_t start = word(1 + node) & 0x7FFFFFFF;
      if (start > strings_.size() || (strings_[start] & 0xC0) == 0x80) damaged();
      return strings_.c_str() + start;
    }
    return nullptr;
  }

  std::string data_, strings_;
};

Normalizer normalizer_step(const Json& json, const std::string& type) {
  if (type == "NFD" || type == "NFC" || type == "NFKD" || type == "NFKC") {
    return normal_form(type[2] == 'K', type.back() == 'C');
  }
  if (type == "Lowercase") return to_lowercase();
  if (type == "StripAccents") return without(Property::kMark);
  if (type == "Strip") return stripping(json.at("strip_left"), json.at("strip_right"));
  if (type == "Replace") return replacing(Pattern::from(json.at("pattern")), json.at("content"));
  if (type == "Prepend") return prepending(json.at("prepend"));
  if (type == "Precompiled") return CharacterMap(json.at("precompiled_charsmap"));
  fail_unknown("normalizer", type);
}

}  // namespace

Normalizer make_normalizer(const Json& json) {
  std::vector<Normalizer> steps;
  for (const Json* step : steps_of(json, "normalizers")) {
    const std::string type = step->at("type");
    type == "BertNormalizer" ? add_bert_steps(*step, steps)
                             : steps.push_back(normalizer_step(*step, type));
  }
  return [steps](AlignedText text) {
    for (const Normalizer& step : steps) text = step(text);
    return text;
  };
}

}  // namespace depute::text
