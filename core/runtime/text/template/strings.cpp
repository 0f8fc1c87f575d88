#include "runtime/text/template/strings.hpp"

#include <cstdio>

namespace depute::text::jinja {
namespace {

bool is_python_space(int32_t code) { return is_space(code) || (code >= 0x1C && code <= 0x1F); }

bool is_cased(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

// Returns the position of the first white space from `at` on, or with `is_wanted` false, of the
// first other character.
size_t find_space(std::string_view text, size_t at, bool is_wanted) {
  while (at < text.size() && is_python_space(character_at(text, at).code) != is_wanted) {
    at += character_at(text, at).size;
  }
  return at;
}

// A letter such as ß uppercases to several letters. Case folding is used to find them.
std::string uppercase(int32_t code, bool starts_word) {
  int32_t parts[4] = {code};
  const auto count = utf8proc_decompose_char(code, parts, 4, UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || count > 4 || utf8proc_category(code) == UTF8PROC_CATEGORY_LU) {
    return utf8(starts_word ? utf8proc_totitle(code) : utf8proc_toupper(code));
  }
  std::string result;
  for (int i = 0; i < count; ++i)
    result += utf8(i && starts_word ? parts[i] : utf8proc_toupper(parts[i]));
  return result;
}

}  // namespace

std::string stripped(std::string_view text, const Value& characters, bool left, bool right) {
  const auto is_removed = [&](size_t at) {
    const auto [code, size] = character_at(text, at);
    if (characters.kind == Value::kString)
      return characters.contains(std::string(text.substr(at, size)));
    return is_python_space(code);
  };
  while (left && !text.empty() && is_removed(0)) text.remove_prefix(character_at(text, 0).size);
  while (right && !text.empty() && is_removed(previous_character(text, text.size()))) {
    text = text.substr(0, previous_character(text, text.size()));
  }
  return std::string(text);
}

std::string recased(const std::string& text, const std::string& style) {
  constexpr int32_t kCapitalSigma = 0x3A3, kFinalSigma = 0x3C2;
  std::string result;
  int32_t before = ' ';
  spend(16 * text.size());
  for_each_character(text, [&](int32_t code, size_t at, size_t size) {
    const bool follows_gap =
        is_python_space(before) || std::u32string_view(U"-({[<").find(before) != text.npos;
    if (style == "upper" || (style == "title filter" && follows_gap)) {
      result += uppercase(code, false);
    } else if ((style == "capitalize" && at == 0) || (style == "title" && !is_cased(before))) {
      result += uppercase(code, true);
    } else {
      const bool is_last =
          at + size == text.size() || !is_cased(character_at(text, at + size).code);
      result +=
          lowercase(code == kCapitalSigma && is_cased(before) && is_last ? kFinalSigma : code);
    }
    before = code;
  });
  return result;
}

List split(const std::string& text, const Value& separator, int64_t most) {
  List parts;
  const bool at_spaces = separator.kind != Value::kString;
  if (!at_spaces && !separator.is_true()) fail_template({"it splits at an empty string"});
  for (size_t start = 0;; --most) {
    if (at_spaces && (start = find_space(text, start, false)) == text.size()) return parts;
    const size_t end =
        at_spaces ? find_space(text, start, true) : text.find(separator.string(), start);
    if (end >= text.size() || most == 0) return parts.push_back(text.substr(start)), parts;
    parts.push_back(text.substr(start, end - start));
    start = end + (at_spaces ? 0 : separator.string().size());
  }
}

List split_lines(const std::string& text) {
  std::string unified = text;
  for (const char* ending : {"\r\n", "\r", "\v", "\f", "\x1C", "\x1D", "\x1E", "\xC2\x85",
                             "\xE2\x80\xA8", "\xE2\x80\xA9"}) {
    spend(text.size()), unified = replaced(unified, ending, "\n");
  }
  List lines = split(unified, "\n", -1);
  if (!lines.back().is_true()) lines.pop_back();
  return lines;
}

std::string quoted_string(const std::string& text) {
  const char quote = text.find('\'') != text.npos && text.find('"') == text.npos ? '"' : '\'';
  std::string result(1, quote);
  spend(10 * text.size());
  for_each_character(text, [&](int32_t code, size_t at, size_t size) {
    // Python escapes control, private-use and unassigned characters, and every Unicode separator
    // except the ASCII space.
    const utf8proc_category_t category = utf8proc_category(code);
    const bool is_printable = code == ' ' || (category && category < UTF8PROC_CATEGORY_ZS);
    if (const size_t known = std::u32string_view(U"\n\t\r\\").find(code); known != text.npos) {
      result += {'\\', "ntr\\"[known]};
    } else if (is_printable) {
      result += (code == quote ? "\\" : "") + text.substr(at, size);
    } else {
      char escape[16];
      std::snprintf(escape, sizeof(escape),
                    code < 0x100     ? "\\x%02x"
                    : code < 0x10000 ? "\\u%04x"
                                     : "\\U%08x",
                    code);
      result += escape;
    }
  });
  return result + quote;
}

}  // namespace depute::text::jinja
