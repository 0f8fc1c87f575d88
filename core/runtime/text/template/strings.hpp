// The operations of Python's `str` that depend on Unicode's tables.
#pragma once

#include "runtime/text/template/value.hpp"

namespace depute::text::jinja {

// Strips the characters in the string `characters`, or white space if that is not a string.
std::string stripped(std::string_view text, const Value& characters, bool left, bool right);

// `style` is "upper", "lower", "capitalize" or "title", each a method of `str`. It may also be
// "title filter", for Jinja's filter, which unlike the method starts no word at an apostrophe.
std::string recased(const std::string& text, const std::string& style);

// Splits at `separator`, or at white space if that is not a string, at most `most` times unless -1.
List split(const std::string& text, const Value& separator, int64_t most);
List split_lines(const std::string& text);

// As Python's `repr`.
std::string quoted_string(const std::string& text);

}  // namespace depute::text::jinja
