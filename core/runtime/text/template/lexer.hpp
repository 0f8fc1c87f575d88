// The Jinja lexer. A Word is a lexical token: plain text, a tag's delimiter, or part of a tag.
#pragma once

#include "runtime/text/template/value.hpp"

namespace depute::text::jinja {

struct Word {
  // A symbol is a name, an operator, or one of "{{", "}}", "{%" and "%}".
  enum Kind { kText, kSymbol, kLiteral, kEnd } kind;
  std::string symbol;
  Value value = {};
};

std::vector<Word> split_into_words(std::string_view source);

}  // namespace depute::text::jinja
