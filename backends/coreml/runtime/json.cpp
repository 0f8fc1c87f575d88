#include "json.hpp"

#include <charconv>

#include "depute/backend.hpp"

namespace depute::coreml {
namespace {

constexpr int kDeepestJson = 16;
constexpr char kBadJson[] = "its JSON is malformed";

std::string_view take_characters(std::string_view& text, size_t count) {
  check_blob(count <= text.size(), kBadJson);
  const std::string_view taken = text.substr(0, count);
  text.remove_prefix(count);
  return taken;
}

// Skips white space, and then `mark` if it comes next.
bool take_mark(std::string_view& text, char mark) {
  take_characters(text, text.find_first_not_of(" \t\r\n"));
  if (text[0] != mark) return false;
  text.remove_prefix(1);
  return true;
}

template <class Number>
Number parse_number(std::string_view digits, int base) {
  Number number = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, number, base);
  check_blob(error == std::errc() && stop == end, kBadJson);
  return number;
}

// Reads a string whose opening quote is already taken.
std::string take_string(std::string_view& text) {
  constexpr std::string_view kEscapes = "\"\\/bfnrt", kEscaped = "\"\\/\b\f\n\r\t";
  std::string result;
  for (char c; (c = take_characters(text, 1)[0]) != '"';) {
    if (c != '\\') {
      result += c;
    } else if (c = take_characters(text, 1)[0]; c != 'u') {
      check_blob(kEscapes.find(c) != kEscapes.npos, kBadJson);
      result += kEscaped[kEscapes.find(c)];
    } else {
      // A non-ASCII escape is left undecoded. Only the names of the model's buffers contain such
      // escapes, and those names are only compared with each other.
      const std::string_view digits = take_characters(text, 4);
      const auto code = parse_number<uint16_t>(digits, 16);
      result += code < 0x80 ? std::string(1, code) : "\\u" + std::string(digits);
    }
  }
  return result;
}

}  // namespace

Json Json::take(std::string_view& text, int depth) {
  check_blob(depth < kDeepestJson, kBadJson);
  Json value;
  if (take_mark(text, '"')) {
    value.kind_ = Kind::kString;
    value.text_ = take_string(text);
    return value;
  }
  const bool is_object = take_mark(text, '{');
  if (!is_object && !take_mark(text, '[')) {
    value.text_ = take_characters(text, text.find_first_of(",]} \t\r\n"));
    check_blob(!value.text_.empty(), kBadJson);
    return value;
  }
  value.kind_ = is_object ? Kind::kObject : Kind::kArray;
  while (!take_mark(text, is_object ? '}' : ']')) {
    check_blob(value.items_.empty() || take_mark(text, ','), kBadJson);
    if (is_object) {
      check_blob(take_mark(text, '"'), kBadJson);
      value.keys_.push_back(take_string(text));
      check_blob(take_mark(text, ':'), kBadJson);
    }
    value.items_.push_back(take(text, depth + 1));
  }
  return value;
}

uint64_t Json::unsigned_integer() const {
  check_blob(kind_ == Kind::kWord, "its JSON lacks a number");
  return parse_number<uint64_t>(text_, 10);
}

const std::string& Json::string() const {
  check_blob(kind_ == Kind::kString, "its JSON lacks a string");
  return text_;
}

const std::vector<Json>& Json::items() const {
  check_blob(kind_ == Kind::kArray || kind_ == Kind::kObject, "its JSON lacks an array");
  return items_;
}

const std::vector<std::string>& Json::keys() const {
  check_blob(kind_ == Kind::kObject, "its JSON lacks an object");
  return keys_;
}

const Json& Json::operator[](std::string_view key) const {
  const auto found = std::find(keys().begin(), keys_.end(), key);
  require(found != keys_.end(), "the blob is damaged: its JSON lacks the key ", key);
  return items_[found - keys_.begin()];
}

}  // namespace depute::coreml
