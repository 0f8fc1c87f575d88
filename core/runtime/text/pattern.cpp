#include "runtime/text/pattern.hpp"

namespace depute::text {
namespace {

[[noreturn]] void fail_in_regex(int error) {
  PCRE2_UCHAR reason[128];
  pcre2_get_error_message(error, reason, sizeof(reason));
  fail(DEPUTE_UNSUPPORTED,
       {"the tokenizer's regular expression fails: ", reinterpret_cast<const char*>(reason)});
}

}  // namespace

Pattern Pattern::regex(std::string_view source) {
  // Rewrite \s and \S, since PCRE2's \s also matches U+180E, which Unicode no longer calls a space.
  std::string edited;
  for (size_t i = 0; i < source.size(); ++i) {
    const std::string_view next = source.substr(i, source[i] == '\\' ? 2 : 1);
    edited += next == "\\s" ? "\\p{White_Space}" : next == "\\S" ? "\\P{White_Space}" : next;
    i += next.size() - 1;
  }
  // The heap limit is in KiB. \C is forbidden because it could end a match inside a character.
  edited = "(*LIMIT_HEAP=65536)" + edited;
  const uint32_t options = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  int error;
  size_t position;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(edited.data()), edited.size(),
                                   options, &error, &position, nullptr);
  if (!code) fail_in_regex(error);
  return {"", {code, pcre2_code_free}};
}

Pattern Pattern::from(const Json& json) {
  if (json.contains("String")) return literal(json.at("String").get<std::string>());
  return regex(json.at("Regex").get<std::string>());
}

std::vector<Range> Pattern::find_all(std::string_view text) const {
  std::vector<Range> found;
  if (!code_) {
    for (size_t at = 0; !literal_.empty() && (at = text.find(literal_, at)) != text.npos;) {
      found.push_back({at, at += literal_.size()});
    }
    return found;
  }
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  const size_t* bounds = pcre2_get_ovector_pointer(match.get());
  for (size_t at = 0; at < text.size(); at = bounds[1]) {
    const int result =
        pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), at,
                    PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0 || bounds[1] <= at) fail_in_regex(result);
    found.push_back({bounds[0], bounds[1]});
  }
  return found;
}

}  // namespace depute::text
