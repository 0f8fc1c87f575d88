// UTF-8, and the properties of characters as the `tokenizers` library sees them.
#pragma once

#include <utf8proc.h>

#include "runtime/text/failure.hpp"

namespace depute::text {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

// One character of a string: its code point, or a negative number if it is not valid UTF-8.
struct Character {
  int32_t code;
  size_t size;
};

inline Character character_at(std::string_view text, size_t at) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data()) + at;
  if (*bytes < 0x80) return {*bytes, 1};
  int32_t code;
  const auto size = utf8proc_iterate(bytes, text.size() - at, &code);
  return size > 0 ? Character{code, static_cast<size_t>(size)} : Character{-1, 1};
}

// Calls `use(code, position, size)` for each character.
template <class Use>
void for_each_character(std::string_view text, const Use& use) {
  for (size_t at = 0; at < text.size();) {
    const Character next = character_at(text, at);
    use(next.code, at, next.size);
    at += next.size;
  }
}

// Returns the position of the character that ends at `end`, which is above 0.
inline size_t previous_character(std::string_view text, size_t end) {
  while (--end && (text[end] & 0xC0) == 0x80) {
  }
  return end;
}

inline std::string utf8(int32_t code) {
  uint8_t bytes[4];
  return {reinterpret_cast<char*>(bytes), static_cast<size_t>(utf8proc_encode_char(code, bytes))};
}

inline bool starts_with(std::string_view text, std::string_view prefix) {
  return text.substr(0, prefix.size()) == prefix;
}

inline bool ends_with(std::string_view text, std::string_view suffix) {
  return text.size() >= suffix.size() && text.substr(text.size() - suffix.size()) == suffix;
}

bool is_utf8(std::string_view text);
// Replaces each damaged sequence with U+FFFD.
std::string repaired(std::string_view bytes);
// Replaces each `old` in `text`. An empty `old` changes nothing.
std::string replaced(std::string_view text, std::string_view old, std::string_view with);

bool is_space(int32_t code);
std::string lowercase(int32_t code);

// These have their own tables, because `tokenizers` takes them from an old version of Unicode.
enum class Property { kPunctuation, kControl, kMark, kNonspacingMark, kCombining, kDecomposable };
bool has(Property property, int32_t code);

}  // namespace depute::text
