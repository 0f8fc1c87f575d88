#include "runtime/text/template/lexer.hpp"

namespace depute::text::jinja {
namespace {

constexpr std::string_view kSpaces = " \t\n\r\f\v", kDigits = "0123456789";

void skip_spaces(std::string_view& rest) {
  rest.remove_prefix(std::min(rest.find_first_not_of(kSpaces), rest.size()));
}

std::string_view take(std::string_view& rest, size_t size) {
  const std::string_view taken = rest.substr(0, size);
  return rest.remove_prefix(taken.size()), taken;
}

std::string read_string(std::string_view& rest) {
  const std::string_view quote = take(rest, 1);
  std::string text;
  for (std::string_view next; (next = take(rest, 1)) != quote;) {
    if (rest.empty()) fail_template({"a string never ends"});
    if (next != "\\") {
      text += next;
      continue;
    }
    const char letter = take(rest, 1)[0];
    if (const size_t known = std::string_view("ntrfvab\\'\"").find(letter); known != rest.npos) {
      text += "\n\t\r\f\v\a\b\\'\""[known];
    } else if (const size_t digits = letter == 'x'   ? 2
                                     : letter == 'u' ? 4
                                     : letter == 'U' ? 8
                                                     : 0) {
      text += utf8(std::strtoul(std::string(take(rest, digits)).c_str(), nullptr, 16) % 0x110000);
    } else if (letter == 'N' || (letter >= '0' && letter <= '7')) {
      fail_template({"depute lacks octal and named escapes in a string"});
    } else if (letter != '\n') {
      text += {'\\', letter};
    }
  }
  return repaired(text);
}

Word read_word(std::string_view& rest) {
  if (rest[0] == '"' || rest[0] == '\'') return {Word::kLiteral, "", read_string(rest)};
  if (kDigits.find(rest[0]) != rest.npos) {
    size_t end = std::min(rest.find_first_not_of(kDigits), rest.size());
    const bool is_real =
        end + 1 < rest.size() && rest[end] == '.' && kDigits.find(rest[end + 1]) != rest.npos;
    if (is_real) end = rest.find_first_not_of(kDigits, end + 1);
    return {Word::kLiteral, "",
            apply_filter(is_real ? "float" : "int", std::string(take(rest, end)), {})};
  }
  const auto is_letter = [](uint8_t c) { return std::isalnum(c) || c == '_'; };
  size_t size = std::find_if_not(rest.begin(), rest.end(), is_letter) - rest.begin();
  for (const char* pair : {"==", "!=", "<=", ">=", "//", "**"}) size += 2 * starts_with(rest, pair);
  return {Word::kSymbol, std::string(take(rest, size ? size : character_at(rest, 0).size))};
}

// Reads up to the end of a tag. Returns the "-" or "+" before that end, or else 0.
char read_tag(std::string_view& rest, std::string_view end, std::vector<Word>& words) {
  for (int braces = 0;; braces += (words.back().symbol == "{") - (words.back().symbol == "}")) {
    skip_spaces(rest);
    if (rest.empty()) fail_template({"a tag lacks its ", end});
    const char sign = rest[0] == '-' || rest[0] == '+' ? rest[0] : 0;
    if (braces <= 0 && starts_with(rest.substr(sign != 0), end)) {
      take(rest, 2 + (sign != 0));
      return words.push_back({Word::kSymbol, std::string(end)}), sign;
    }
    spend(2 * kWorkPerStep), words.push_back(read_word(rest));
  }
}

size_t find_tag(std::string_view text) {
  for (size_t at = 0; (at = text.find('{', at)) < text.size() - 1; ++at) {
    if (std::string_view("{%#").find(text[at + 1]) != text.npos) return at;
  }
  return text.size();
}

}  // namespace

std::vector<Word> split_into_words(std::string_view source) {
  const std::string unified = replaced(replaced(source, "\r\n", "\n"), "\r", "\n");
  std::string_view rest(unified.data(), unified.size() - ends_with(unified, "\n"));
  std::vector<Word> words;
  for (bool starts_line = true; !rest.empty();) {
    std::string_view text = take(rest, find_tag(rest));
    const std::string_view opening = take(rest, 2);
    const bool is_statement = opening == "{%" || opening == "{#";
    const std::string_view sign = take(rest, starts_with(rest, "-") || starts_with(rest, "+"));
    const size_t line = text.rfind('\n') + 1, content = text.find_last_not_of(kSpaces) + 1;
    if (sign == "-") text = text.substr(0, content);
    // A statement's own indentation is dropped, and so is the newline after it.
    if (sign.empty() && is_statement && content <= line && (line || starts_line))
      text = text.substr(0, line);
    words.push_back({Word::kText, "", std::string(text)});
    char closing_sign = 0;
    if (opening == "{#") {
      const size_t end = rest.find("#}");
      if (end == rest.npos) fail_template({"a comment never ends"});
      closing_sign = end ? rest[end - 1] : 0;
      take(rest, end + 2);
    } else if (!opening.empty()) {
      words.push_back({Word::kSymbol, std::string(opening)});
      closing_sign = read_tag(rest, is_statement ? "%}" : "}}", words);
    }
    const char* before = rest.data();
    if (closing_sign == '-') skip_spaces(rest);
    if (is_statement && closing_sign != '+') take(rest, starts_with(rest, "\n"));
    starts_line = rest.data() != before && rest.data()[-1] == '\n';
  }
  return words.push_back({Word::kEnd, ""}), words;
}

}  // namespace depute::text::jinja
