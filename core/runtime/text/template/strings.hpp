// The operations of Python's `str` that depend on Unicode's tables.
#pragma once

#include "runtime/text/template/value.hpp"

namespace depute::text::jinja {

// Strips the characters in the string `characters`, or white space if that is not a string.
std::string stripped(std::string_view text, const Value& characters, bool left, bool right);

// Changes the case of `text`. `style` names a method of `str`: "upper", "lower", "capitalize" or
// "title". It may also be "title filter", for Jinja's filter `title`, which unlike the method does
// not start a new word after an apostrophe.
std::string recased(const std::string& text, const std::string& style);

// Splits at `separator`, or at white space if `separator` is not a string. `most` limits the number
// of splits, and -1 means no limit.
List split(const std::string& text, const Value& separator, int64_t most);
List split_lines(const std::string& text);

// Quotes and escapes a string as Python's `repr` does.
std::string quoted_string(const std::string& text);

}  // namespace depute::text::jinja
