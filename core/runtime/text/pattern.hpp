// Pattern: finds a literal string or a regular expression in UTF-8 text.
#pragma once

#include <pcre2.h>
#include <algorithm>

#include "runtime/text/unicode.hpp"

namespace depute::text {

// A range of bytes.
struct Range {
  size_t start, end;
};

// Whether `range` overlaps any of `sorted`, which are in order and do not overlap each other.
inline bool overlaps(const std::vector<Range>& sorted, Range range) {
  const auto is_before = [&](Range other) { return other.end <= range.start; };
  const auto next = std::partition_point(sorted.begin(), sorted.end(), is_before);
  return next != sorted.end() && next->start < range.end;
}

// The characters that \w matches in the `tokenizers` library, for use inside a regex's [...].
inline constexpr char kWordCharacters[] = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control})";

class Pattern {
 public:
  static Pattern literal(std::string text) { return {std::move(text), nullptr}; }
  static Pattern regex(std::string_view source);
  // Reads {"String": ...} or {"Regex": ...}.
  static Pattern from(const Json& json);

  // Returns the matches in order, which may be empty ranges. `text` must be valid UTF-8.
  std::vector<Range> find_all(std::string_view text) const;

 private:
  Pattern(std::string text, std::shared_ptr<pcre2_code> code)
      : literal_(std::move(text)), code_(std::move(code)) {}

  std::string literal_;
  std::shared_ptr<pcre2_code> code_;
};

}  // namespace depute::text
