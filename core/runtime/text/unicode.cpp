#include "runtime/text/unicode.hpp"

#include "runtime/text/unicode_tables.inc"

namespace depute::text {

bool is_utf8(std::string_view text) {
  bool is_valid = true;
  for_each_character(text, [&](int32_t code, size_t, size_t) { is_valid &= code >= 0; });
  return is_valid;
}

std::string repaired(std::string_view bytes) {
  std::string text;
  for (size_t at = 0; at < bytes.size();) {
    Character next = character_at(bytes, at);
    text += next.code < 0 ? kReplacementCharacter : bytes.substr(at, next.size);
    // A truncated multi-byte sequence gets one replacement character in all, not one per byte.
    for (size_t size = 2; next.code < 0 && size <= 3 && at + size <= bytes.size(); ++size) {
      const std::string completed = std::string(bytes.substr(at, size)) + "\x80\x80";
      if (character_at(completed, 0).size > size) next.size = size;
    }
    at += next.size;
  }
  return text;
}

std::string replaced(std::string_view text, std::string_view old, std::string_view with) {
  std::string result;
  for (size_t at; !old.empty() && (at = text.find(old)) != text.npos;) {
    result.append(text.substr(0, at)).append(with);
    text.remove_prefix(at + old.size());
  }
  return result.append(text);
}

bool is_space(int32_t code) {
  if (code <= 0x85) return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
  const auto category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

std::string lowercase(int32_t code) {
  // Only U+0130 lowercases to two characters. U+A7CB and U+A7DC are newer than utf8proc's tables.
  if (code == 0x130) return "i\xCC\x87";
  return utf8(code == 0xA7CB ? 0x264 : code == 0xA7DC ? 0x19B : utf8proc_tolower(code));
}

bool has(Property property, int32_t code) {
  const Span<const int32_t> edges = kPropertyEdges[static_cast<int>(property)];
  return (std::upper_bound(edges.begin(), edges.end(), code) - edges.begin()) % 2;
}

}  // namespace depute::text
