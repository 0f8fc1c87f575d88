#include "runtime/text/pattern.hpp"

namespace depute::text {
namespace {

[[noreturn]] void fail_in_regex(int error) {
  PCRE2_UCHAR reason[128];
  pcre2_get_error_message(error, reason, sizeof(reason));
  fail(DEPUTE_UNSUPPORTED,
       {"the tokenizer's regular expression fails: ", reinterpret_cast<const char*>(reason)});
}

pcre2_code* compile(std::string_view source, int& error) {
  // \C is forbidden because it could end a match inside a character.
  const uint32_t options = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  size_t position;
  return pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), options, &error,
                       &position, nullptr);
}

// In PCRE2, \p{Han} also matches the punctuation that Han text uses. \p{sc:Han} does not.
std::string with_exact_script(std::string_view property) {
  const std::string script =
      std::string(property).insert(property.find_first_not_of('^', 3), "sc:");
  int error;
  pcre2_code* code = compile(script, error);
  pcre2_code_free(code);
  return code ? script : std::string(property);
}

// The `tokenizers` library runs its patterns on Oniguruma. This rewrites the syntax that has
// another meaning in PCRE2.
std::string from_oniguruma(std::string_view source) {
  const std::string word = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})",
                    latin_numbers = "\u00b2\u00b3\u00b9\u00bc-\u00be";
  std::string edited;
  for (bool in_class = false; !source.empty();) {
    std::string_view next = source.substr(0, source[0] == '\\' ? 2 : 1);
    const std::string_view braced = source.substr(0, source.find('}') + 1);
    const bool is_count = !in_class && next == "{" && braced.size() > 2 &&
                          braced.find_first_not_of("0123456789,", 1) == braced.size() - 1;
    if ((next == "\\p" || next == "\\P") && braced.size() > 4) {
      edited += with_exact_script(next = braced);
    } else if (next == "\\x" && braced.size() > 4 && braced[2] == '{') {
      edited += next = braced;
    } else if (next == "\\s" || next == "\\S") {
      // PCRE2's \s also matches U+180E, which Unicode no longer calls a space.
      edited += next == "\\s" ? "\\p{White_Space}" : "\\P{White_Space}";
    } else if (next == "\\w" || (next == "\\W" && !in_class)) {
      edited += in_class ? word : (next == "\\w" ? "[" : "[^") + word + latin_numbers + "]";
    } else if (is_count && source.substr(braced.size(), 1) == "+") {
      // x{1,3}+ repeats x{1,3}, which makes it x+. PCRE2 would read the + as "possessive".
      if (braced.substr(0, 3) != "{1,")
        fail(DEPUTE_UNSUPPORTED, {"the tokenizer's regular expression repeats ", braced});
      next = braced;
    } else {
      in_class = next == "[" || (in_class && next != "]");
      edited += next;
    }
    source.remove_prefix(next.size());
  }
  return edited;
}

}  // namespace

Pattern Pattern::regex(std::string_view source) {
  int error;
  // The heap limit is in KiB.
  pcre2_code* code = compile("(*LIMIT_HEAP=65536)" + from_oniguruma(source), error);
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
  for (size_t at = 0; at <= text.size() && !text.empty();) {
    const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                                   text.size(), at, PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0 || bounds[0] < at || bounds[1] < bounds[0]) fail_in_regex(result);
    // As in Oniguruma, an empty match right after another match does not count.
    if (found.empty() || bounds[1] > found.back().end) found.push_back({bounds[0], bounds[1]});
    at = bounds[1];
    if (bounds[0] == at) at += at < text.size() ? character_at(text, at).size : 1;
  }
  return found;
}

}  // namespace depute::text
