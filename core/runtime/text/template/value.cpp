#include "runtime/text/template/value.hpp"

#include <clocale>
#include <cmath>
#include <cstdio>

#include "runtime/text/template/strings.hpp"

namespace depute::text::jinja {
namespace {

[[noreturn]] void fail_kind(const Value& value, const char* wanted) {
  fail_template({wanted, " is needed, but it got ", value.quoted().substr(0, 40).c_str()});
}

template <class Items, class Write>
std::string listed(const char* open, const Items& items, const Write& write, const char* close) {
  std::string text = open;
  for (const auto& item : items) text += (&item == items.data() ? "" : ", ") + write(item);
  return spend(text.size() + kWorkPerStep), text + close;
}

Value arithmetic(char symbol, const Value& a, const Value& b) {
  if ((symbol == '/' || symbol == 'f' || symbol == '%') && b.number() == 0) {
    fail_template({"it divides by zero"});
  }
  const double x = a.is_whole() ? exact_integer(a.integer) : a.number();
  const double y = b.is_whole() ? exact_integer(b.integer) : b.number();
  // Python's remainder has the sign of the divisor.
  double rest = y ? std::fmod(x, y) : 0;
  rest = rest == 0 ? std::copysign(0, y) : (rest < 0) != (y < 0) ? rest + y : rest;
  const double ratio = y ? x / y : 0, quotient = y ? std::round((x - rest) / y) : 0;
  const double results[] = {x + y, x - y,         x * y, ratio, std::copysign(quotient, ratio),
                            rest,  std::pow(x, y)};
  const double result = results[std::string_view("+-*/f%p").find(symbol)];
  if (!std::isfinite(result)) fail_template({"a result is not a finite number"});
  if (symbol == '/' || !a.is_whole() || !b.is_whole() || (symbol == 'p' && y < 0)) return result;
  return exact_integer(result);
}

// Writes the fewest digits that read back as the same number, in the form of Python's `repr`.
std::string real_text(double number) {
  const auto written = [&](const char* format, int decimals) {
    char text[48];
    std::snprintf(text, sizeof(text), format, decimals, number);
    return spend(16 * kWorkPerStep), replaced(text, std::localeconv()->decimal_point, ".");
  };
  int decimals = 0;
  while (decimals < 16 && Json::parse(written("%.*e", decimals), nullptr, false) != number)
    ++decimals;
  const std::string text = written("%.*e", decimals);
  const int exponent = std::atoi(&text[text.find('e') + 1]);
  if (exponent < -4 || exponent >= 16) return text;
  return written("%.*f", std::max(decimals - exponent, 1));
}

bool is_among(std::string_view names, const Value& name) {
  return name.kind == Value::kString && names.find(" " + name.text() + " ") != names.npos;
}

// Whether Python's type for this value has a method of this name. Only the method names that a
// template's data may also use as keys are listed.
bool has_method(const Value& value, const Value& name) {
  if (value.kind == Value::kDict) return is_among(" copy fromkeys get items keys values ", name);
  if (value.kind == Value::kList) return !value.is_lazy() && is_among(" count index ", name);
  return value.kind == Value::kString &&
         is_among(" count find format index join replace split strip title ", name);
}

const Function kUncalledMethod = [](const Arguments&) -> Value {
  fail_template({"depute calls a method only where it is named"});
};

std::string escaped_html(const Value& value) {
  std::string text = value.string();
  if (value.variety == Value::kMarkup) return text;
  const std::pair<const char*, const char*> entities[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  for (const auto& [character, entity] : entities)
    spend(text.size()), text = replaced(text, character, entity);
  return text;
}

Value from_parsed(const nlohmann::ordered_json& json) {
  if (json.is_string()) return json.get<std::string>();
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number())
    return json.is_number_float() ? Value(json.get<double>()) : json.get<int64_t>();
  List items;
  Entries entries;
  for (auto item = json.begin(); item != json.end(); ++item) {
    if (json.is_array()) items.push_back(from_parsed(*item));
    if (json.is_object()) entries.emplace_back(item.key(), from_parsed(*item));
  }
  return json.is_null() ? nullptr : json.is_array() ? Value(items) : Value(entries);
}

struct JsonWriter {
  bool is_ascii, sorts;
  Value indent;
  std::string comma, colon;

  std::string write(const Value& value, size_t level) const {
    if (value.kind == Value::kString) return Json(value.text()).dump(-1, ' ', is_ascii);
    if (value.kind == Value::kBoolean) return value.integer ? "true" : "false";
    if (value.kind == Value::kNone || value.is_number())
      return value.is_number() ? value.text() : "null";
    const bool is_list = value.kind == Value::kList;
    if (!is_list && value.kind != Value::kDict) fail_kind(value, "a value of JSON");
    List items = value.items();
    if (sorts && !is_list) std::stable_sort(items.begin(), items.end());
    const auto line = [&](size_t depth) {
      return indent.kind > Value::kNone ? "\n" + apply_operator("*", indent, int64_t(depth)).text()
                                        : "";
    };
    std::string text = is_list ? "[" : "{";
    for (const Value& item : items) {
      const std::string key =
          is_list ? "" : write(item.kind == Value::kString ? item : write(item, 0), 0) + colon;
      const std::string part = (&item == items.data() ? "" : comma) + line(level + 1) + key +
                               write(is_list ? item : value.at(item), level + 1);
      spend(part.size()), text += part;
    }
    return text + (items.empty() ? "" : line(level)) + (is_list ? "]" : "}");
  }
};

}  // namespace

Value::Value(std::string text) : kind(kString) {
  spend(text.size() + kWorkPerStep);
  data_ = std::make_shared<std::string>(std::move(text));
}

Value::Value(List items) : kind(kList) {
  spend(kWorkPerStep * (items.size() + 1));
  for (const Value& item : items) depth_ = std::max(depth_, item.depth_ + 1);
  if (depth_ > kMaxDepth) fail_template({"a list nests too deeply"});
  data_ = std::make_shared<List>(std::move(items));
}

Value::Value(Entries entries) : kind(kDict) {
  spend(2 * kWorkPerStep * (entries.size() + 1));
  for (auto& [key, value] : entries) depth_ = std::max({depth_, key.depth_ + 1, value.depth_ + 1});
  if (depth_ > kMaxDepth) fail_template({"a dict nests too deeply"});
  data_ = std::make_shared<Entries>(std::move(entries));
}

bool Value::is_true() const {
  if (kind == kString) return !string().empty();
  if (kind == kList || kind == kDict) return size() || variety == kIterator;
  return is_number() ? number() != 0 : kind > kNone;
}

int64_t Value::whole() const { return is_whole() ? integer : (fail_kind(*this, "an integer"), 0); }
double Value::number() const { return kind == kReal ? real : whole(); }

const std::string& Value::string() const {
  if (kind != kString) fail_kind(*this, "a string");
  return *static_cast<const std::string*>(data_.get());
}

const Entries& Value::entries() const {
  if (kind != kDict && kind != kNamespace) fail_kind(*this, "a dict");
  return kind == kDict ? *static_cast<const Entries*>(data_.get()) : *attributes;
}

List Value::items() const {
  if (kind == kList) return spend(kWorkPerStep * list().size()), list();
  List items;
  if (kind == kString) {
    for_each_character(string(), [&](int32_t, size_t at, size_t size) {
      spend(kWorkPerStep), items.push_back(string().substr(at, size));
    });
  } else if (kind != kUndefined) {
    for (const auto& entry : entries()) spend(kWorkPerStep), items.push_back(entry.first);
  }
  return items;
}

size_t Value::size() const {
  if (kind != kString)
    return kind == kList ? list().size() : kind == kUndefined ? 0 : entries().size();
  spend(string().size());
  return std::count_if(string().begin(), string().end(), [](char c) { return (c & 0xC0) != 0x80; });
}

Value Value::at(const Value& key) const {
  if (kind == kUndefined)
    fail_template({"it reads ", key.quoted().c_str(), " of something undefined"});
  if (kind == kDict || kind == kNamespace) {
    for (const auto& [name, value] : entries()) {
      if (name == key) return value;
    }
  } else if ((kind == kList || kind == kString) && key.is_whole()) {
    if (is_lazy()) return {};
    const uint64_t index = key.integer + (key.integer < 0 ? size() : 0);
    if (index < size())
      return kind == kList ? list()[index] : slice(*this, int64_t(index), int64_t(index + 1), {});
  }
  return has_method(*this, key) ? Value(&kUncalledMethod) : Value();
}

Value Value::attribute(const Value& name) const {
  // transformers' Jinja sandbox hides the methods that would change a dict. These names are then
  // undefined, even if the dict has such a key.
  if (kind == kDict && is_among(" clear pop popitem setdefault update ", name)) return {};
  return has_method(*this, name) ? Value(&kUncalledMethod) : at(name);
}

bool Value::contains(const Value& item) const {
  if (kind != kString) {
    const List all = items();
    return std::find(all.begin(), all.end(), item) != all.end();
  }
  return spend(string().size() * (1 + item.string().size() / 64)),
         string().find(item.string()) != std::string::npos;
}

std::string Value::text() const {
  if (kind == kString) return spend(string().size()), string();
  return kind == kUndefined ? "" : quoted();
}

std::string Value::quoted() const {
  if (variety > kTuple || kind > kDict) fail_template({"it prints an object that is not data"});
  switch (kind) {
    case kNone:
      return "None";
    case kBoolean:
      return integer ? "True" : "False";
    case kInteger:
      return std::to_string(integer);
    case kReal:
      return real_text(real);
    case kString:
      return quoted_string(string());
    case kList: {
      const char* end = variety != kTuple ? "]" : size() == 1 ? ",)" : ")";
      return listed(variety == kTuple ? "(" : "[", list(), std::mem_fn(&Value::quoted), end);
    }
    case kDict:
      return listed(
          "{", entries(), [](auto& e) { return e.first.quoted() + ": " + e.second.quoted(); }, "}");
    default:
      return "Undefined";
  }
}

bool operator==(const Value& a, const Value& b) {
  spend(8);
  if (a.is_whole() && b.is_whole()) return a.integer == b.integer;
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.kind != b.kind) return false;
  if (a.kind == Value::kString) {
    return a.string().size() == b.string().size() &&
           (spend(a.string().size()), a.string() == b.string());
  }
  if (a.kind == Value::kList)
    return a.variety == b.variety && a.size() == b.size() && a.items() == b.items();
  if (a.kind != Value::kDict) return a.integer == b.integer;
  const auto is_shared = [&](const auto& entry) { return b.at(entry.first) == entry.second; };
  return a.size() == b.size() && std::all_of(a.entries().begin(), a.entries().end(), is_shared);
}

bool operator<(const Value& a, const Value& b) {
  spend(8);
  if (a.kind == Value::kList) {
    // As in Python, `<` is applied only to the first pair of items that differ. Earlier, equal
    // items may be of a type that cannot be ordered.
    const List left = a.items(), right = b.items();
    const auto [x, y] = std::mismatch(left.begin(), left.end(), right.begin(), right.end());
    return y != right.end() && (x == left.end() || *x < *y);
  }
  if (a.is_whole() && b.is_whole()) return a.integer < b.integer;
  return a.kind == Value::kString ? a.text() < b.string() : a.number() < b.number();
}

void set_entry(Entries& entries, const Value& key, Value value) {
  for (auto& entry : entries) {
    if (entry.first == key) return void(entry.second = std::move(value));
  }
  spend(2 * kWorkPerStep), entries.emplace_back(key, std::move(value));
}

int64_t exact_integer(double number) {
  if (!(std::abs(number) < 0x1p53)) fail_template({"an integer is too large"});
  return static_cast<int64_t>(number);
}

Value from_json(std::string_view json) {
  // Reject integers that do not fit int64, which the parser would silently make unsigned or float.
  bool has_long_digits = false;
  size_t digits = 0;
  for (char c : json) {
    digits = c >= (digits ? '0' : '1') && c <= '9' ? digits + 1 : 0;
    has_long_digits |= digits >= 19;
  }
  const auto check = [&](size_t depth, auto, const nlohmann::ordered_json& item) {
    if (depth >= kMaxDepth) fail(DEPUTE_INVALID_ARGUMENT, {"the messages nest too deeply"});
    const bool is_wide = item.is_number_unsigned()
                             ? item.get<uint64_t>() > INT64_MAX
                             : item.is_number_float() && std::abs(item.get<double>()) >= 0x1p63;
    if (is_wide && has_long_digits) {
      fail(DEPUTE_INVALID_ARGUMENT, {"the messages or tools hold the number ", item.dump().c_str(),
                                     ", which does not fit 64 bits. Give it as a string"});
    }
    return true;
  };
  const auto parsed = nlohmann::ordered_json::parse(json, check, false);
  if (parsed.is_discarded()) fail(DEPUTE_INVALID_ARGUMENT, {"the messages are not JSON in UTF-8"});
  return from_parsed(parsed);
}

std::string to_json(const Value& value, const Arguments& settings) {
  const Value width = settings.get(1, "indent"), given = settings.get(2, "separators");
  const Value indent = width.is_whole() ? apply_operator("*", " ", width) : width;
  const Value separators =
      given.is_true() ? given : List{indent.kind > Value::kNone ? "," : ", ", ": "};
  const JsonWriter writer{settings.get(0, "ensure_ascii").is_true(),
                          settings.get(3, "sort_keys").is_true(), indent,
                          separators.at(int64_t{0}).text(), separators.at(int64_t{1}).text()};
  return writer.write(value, 0);
}

Value apply_operator(const std::string& symbol, const Value& a, const Value& b) {
  if (a.is_lazy() && b.is_lazy())
    fail_template({"depute has no ", symbol.c_str(), " for two iterators"});
  if (symbol == "==" || symbol == "!=") return (a == b) == (symbol == "==");
  if (symbol == "<" || symbol == ">=") return (a < b) == (symbol == "<");
  if (symbol == ">" || symbol == "<=") return (b < a) == (symbol == ">");
  if (symbol == "in" || symbol == "not in") return b.contains(a) == (symbol == "in");
  if (symbol == "~") return a.text() + b.text();
  if (symbol == "+" && (a.variety == Value::kMarkup || b.variety == Value::kMarkup))
    return Value(escaped_html(a) + escaped_html(b)).as(Value::kMarkup);
  if (symbol == "+" && a.kind == Value::kString) return a.text() + b.string();
  if (symbol == "+" && a.kind == Value::kList && b.kind == Value::kList) {
    List items = a.items();
    for (Value& item : b.items()) items.push_back(std::move(item));
    return Value(items).as(a.variety);
  }
  if (symbol == "*" && a.kind == Value::kString) {
    std::string repeated;
    for (int64_t i = 0; i < b.whole(); ++i) spend(8), repeated += a.text();
    return repeated;
  }
  return arithmetic(symbol == "//" ? 'f' : symbol == "**" ? 'p' : symbol[0], a, b);
}

Value slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (value.kind == Value::kDict) fail_kind(value, "a list or a string");
  const int64_t size = value.size();
  const int64_t stride = step.is_whole() ? std::clamp(step.integer, -size - 1, size + 1) : 1;
  if (stride == 0) fail_template({"a slice has the step 0"});
  const int64_t low = stride < 0 ? -1 : 0, high = size + low;
  const auto bound = [&](const Value& given, int64_t otherwise) {
    if (!given.is_whole()) return otherwise;
    return std::clamp(given.integer + (given.integer < 0 ? size : 0), low, high);
  };
  const int64_t first = bound(start, stride < 0 ? high : low),
                end = bound(stop, stride < 0 ? low : high);
  if (value.kind != Value::kString) {
    const List all = value.items();
    List part;
    for (int64_t i = first; stride < 0 ? i > end : i < end; i += stride) part.push_back(all[i]);
    return Value(part).as(value.variety);
  }
  std::vector<uint32_t> starts;
  const std::string& text = value.string();
  spend(4 * text.size());
  for (size_t at = 0; at <= text.size(); ++at) {
    if ((text[at] & 0xC0) != 0x80) starts.push_back(at);
  }
  std::string part;
  for (int64_t i = first; stride < 0 ? i > end : i < end; i += stride) {
    part.append(text, starts[i], starts[i + 1] - starts[i]);
  }
  return part;
}

}  // namespace depute::text::jinja
