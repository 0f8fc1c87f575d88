// The text library. An input is a tokenizer.json, a chat template, messages and a text, with a NUL
// after each but the last.
#include "depute/text.h"

#include <cstdlib>
#include <string>
#include <vector>

#include "runtime/text/unicode.hpp"

namespace {

// Whatever the tokenizer decodes must be valid UTF-8.
void decode(depute_tokenizer* tokenizer, const depute_tokens& tokens) {
  const std::vector<int64_t> ids(tokens.ids, tokens.ids + std::min<size_t>(tokens.count, 200));
  const char* text = "";
  size_t size = 0;
  const auto check = [&](depute_status status) {
    if (status == DEPUTE_OK && !depute::text::is_utf8({text, size})) std::abort();
  };
  check(depute_detokenize(tokenizer, ids.data(), ids.size(), DEPUTE_TEXT_SPECIAL, &text, &size));
  if (depute_stream_start(tokenizer, ids.data(), ids.size() / 2) != DEPUTE_OK) return;
  for (size_t i = 0; i < ids.size(); i += 3)
    check(depute_stream_next(tokenizer, ids[i], &text, &size));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::vector<std::string> parts(1);
  for (const char byte : depute::Span(data, size)) {
    byte || parts.size() == 4 ? parts.back().push_back(byte) : parts.push_back("");
  }
  parts.resize(4);
  const std::string chat =
      "{\"template\":" + depute::text::Json(depute::text::repaired(parts[1])).dump() + "}";
  depute_tokenizer* tokenizer;
  if (depute_tokenizer_parse(parts[0].c_str(), chat.c_str(), &tokenizer) != DEPUTE_OK) return 0;
  depute_tokens tokens;
  if (depute_tokenize_chat(tokenizer, parts[2].c_str(), &tokens) == DEPUTE_OK)
    decode(tokenizer, tokens);
  if (depute_tokenize(tokenizer, parts[3].data(), parts[3].size(), size % 4, &tokens) ==
      DEPUTE_OK) {
    for (size_t i = 0; i < tokens.count; ++i) {
      if (tokens.ends[i] > parts[3].size()) std::abort();
    }
    decode(tokenizer, tokens);
  }
  depute_tokenizer_free(tokenizer);
  return 0;
}
