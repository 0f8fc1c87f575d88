// Jinja's filters and tests, and the methods of Python's strings and dicts.
#include <clocale>
#include <cmath>

#include "runtime/text/template/strings.hpp"

namespace depute::text::jinja {
namespace {

std::string joined(const List& items, const Value& separator) {
  std::string text;
  for (const Value& item : items)
    text += (&item == items.data() ? "" : separator.text()) + item.text();
  return text;
}

// Follows a path such as "tool_calls.0.name".
Value attribute_of(Value value, const Value& path) {
  if (path.kind != Value::kString) return path.is_whole() ? value.at(path) : value;
  for (const Value& name : split(path.text(), ".", -1)) {
    const bool is_index = name.text().find_first_not_of("0123456789") == std::string::npos;
    value = value.at(is_index ? apply_filter("int", name, {}) : name);
  }
  return value;
}

Arguments after(const Arguments& arguments, size_t count) {
  const List& all = arguments.positional;
  return {{all.begin() + std::min(count, all.size()), all.end()}, arguments.named};
}

List selected(const std::string& name, const Value& value, const Arguments& arguments) {
  const bool by_attribute = ends_with(name, "attr");
  const Value test = arguments.get(by_attribute, "");
  List kept;
  for (const Value& item : value.is_true() ? value.items() : List{}) {
    const Value tested = by_attribute ? attribute_of(item, arguments.get(0, "")) : item;
    const bool passes = test.is_true()
                            ? apply_test(test.text(), tested, after(arguments, 1 + by_attribute))
                            : tested.is_true();
    if (passes == starts_with(name, "select")) kept.push_back(item);
  }
  return kept;
}

List mapped(const Value& value, const Arguments& arguments) {
  static thread_local size_t depth = 0;
  const Nested nested(depth);
  List items = value.is_true() ? value.items() : List{};
  for (Value& item : items) {
    item = arguments.positional.empty()
               ? attribute_of(item, arguments.get(0, "attribute"))
               : apply_filter(arguments.positional[0].text(), item, after(arguments, 1));
    const Value otherwise = arguments.get(SIZE_MAX, "default", nullptr);
    if (item.kind == Value::kUndefined && otherwise.kind != Value::kNone) item = otherwise;
  }
  return items;
}

// Returns an item's sort key. A string is lowercased unless the sort is case-sensitive (`by_case`).
Value key_of(const Value& item, const Value& attribute, bool by_case) {
  const Value found = attribute_of(item, attribute);
  return found.kind == Value::kString && !by_case ? recased(found.text(), "lower") : found;
}

List sorted(List items, const Value& attribute, bool is_reversed, bool by_case) {
  const auto key = [&](const Value& item) { return key_of(item, attribute, by_case); };
  std::stable_sort(items.begin(), items.end(), [&](const Value& a, const Value& b) {
    return is_reversed ? key(b) < key(a) : key(a) < key(b);
  });
  return items;
}

std::string indented(const Value& value, const Arguments& arguments) {
  const Value width = arguments.get(0, "width", int64_t{4});
  const Value margin = width.is_whole() ? apply_operator("*", " ", width) : width;
  List lines = split_lines(value.text() + "\n");
  for (Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (is_first ? arguments.get(1, "first").is_true()
                 : line.is_true() || arguments.get(2, "blank").is_true()) {
      line = margin.text() + line.text();
    }
  }
  return joined(lines, "\n");
}

// Reads a number as Python's `float` does. The result is undefined if the text is not a number.
Value parsed_number(const std::string& text) {
  const std::string word = recased(stripped(text, {}, true, true), "lower");
  const std::string unsigned_word = stripped(word, "+-", true, false);
  bool is_exotic = unsigned_word == "inf" || unsigned_word == "infinity" || unsigned_word == "nan";
  bool is_plain = true;
  for_each_character(word, [&](int32_t code, size_t at, size_t) {
    is_exotic |= code > 0x7F && utf8proc_category(code) == UTF8PROC_CATEGORY_ND;
    is_exotic |= code == '_' && at && std::isdigit(uint8_t(word[at - 1]));
    is_plain &= std::u32string_view(U"0123456789+-.e").find(code) != word.npos;
  });
  if (is_exotic) fail_template({"depute cannot read the number ", word.substr(0, 40).c_str()});
  const std::string local = replaced(word, ".", std::localeconv()->decimal_point);
  char* end;
  const double number = std::strtod(local.c_str(), &end);
  if (!is_plain || local.empty() || *end) return {};
  if (std::isinf(number)) fail_template({"a number is too large"});
  return number;
}

Value as_number(const Value& value, bool is_whole, const Value& otherwise) {
  const Value found = value.kind == Value::kString ? parsed_number(value.text()) : value;
  if (!found.is_number()) return otherwise;
  if (!is_whole) return found.number();
  return found.is_whole() ? found.integer : exact_integer(found.real);
}

// Rejects a string that the filter `safe` produced. In Jinja, such a string has its own methods,
// which escape HTML in their arguments, and those are not implemented here.
void refuse_markup(const std::string& name, const Value& value) {
  if (value.variety == Value::kMarkup)
    fail_template({"depute lacks \"", name.c_str(), "\" after the filter \"safe\""});
}

Value apply_list_filter(const std::string& name, const Value& value, const Arguments& a) {
  List items = value.items();
  if (name == "list") return items;
  if (name == "first" || name == "last")
    return items.empty() ? Value() : name == "last" ? items.back() : items[0];
  if (name == "sort") {
    return sorted(items, a.get(2, "attribute"), a.get(0, "reverse").is_true(),
                  a.get(1, "case_sensitive").is_true());
  }
  const bool by_case = a.get(0, "case_sensitive").is_true();
  if (name == "min" || name == "max") {
    return apply_filter("first", sorted(items, a.get(1, "attribute"), name == "max", by_case), {});
  }
  if (name == "join") {
    for (Value& item : items) item = attribute_of(item, a.get(1, "attribute"));
    return joined(items, a.get(0, "d"));
  }
  if (name != "unique") fail_template({"depute lacks the filter \"", name.c_str(), "\""});
  Entries seen;
  List kept;
  for (const Value& item : items) {
    set_entry(seen, key_of(item, a.get(1, "attribute"), by_case), {});
    if (seen.size() > kept.size()) kept.push_back(item);
  }
  return Value(kept).as(Value::kIterator);
}

}  // namespace

Value apply_filter(const std::string& name, const Value& value, const Arguments& a) {
  if (name == "safe") return Value(value.text()).as(Value::kMarkup);
  if (name == "string") return value.kind == Value::kString ? value : value.text();
  refuse_markup(name, value);
  if (name == "length" || name == "count") return static_cast<int64_t>(value.size());
  if (name == "tojson") return to_json(value, a);
  if (name == "trim") return stripped(value.text(), a.get(0, "chars"), true, true);
  if (name == "upper" || name == "lower" || name == "capitalize" || name == "title") {
    return recased(value.text(), name == "title" ? "title filter" : name);
  }
  if (name == "replace") {
    const Value count = a.get(2, "count");
    return joined(split(value.text(), a.get(0, "old").text(),
                        count.is_whole() ? std::max<int64_t>(count.integer, -1) : -1),
                  a.get(1, "new"));
  }
  if (name == "indent") return indented(value, a);
  if (name == "int" && !(a.get(1, "base", int64_t{10}) == int64_t{10}))
    fail_template({"depute's int reads only base 10"});
  if (name == "int") return as_number(value, true, a.get(0, "default", int64_t{0}));
  if (name == "float") return as_number(value, false, a.get(0, "default", 0.0));
  if (name == "abs")
    return apply_operator("*", int64_t{std::signbit(value.number()) ? -1 : 1}, value);
  if (name == "reverse") {
    const Value reversed =
        slice(value.kind == Value::kString ? value : value.items(), {}, {}, int64_t{-1});
    if (value.kind == Value::kString) return reversed;
    return reversed.as(value.variety == Value::kIterator ? Value::kPlain : Value::kIterator);
  }
  if (name == "items") {
    const Value pairs = value.kind == Value::kUndefined ? List{} : apply_method(name, value, a);
    return pairs.as(Value::kIterator);
  }
  if (name == "dictsort") {
    return sorted(apply_method("items", value, {}).items(), int64_t{a.get(1, "by") == "value"},
                  a.get(2, "reverse").is_true(), a.get(0, "case_sensitive").is_true());
  }
  if (name == "map") return Value(mapped(value, a)).as(Value::kIterator);
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr") {
    return Value(selected(name, value, a)).as(Value::kIterator);
  }
  if (name == "default" || name == "d") {
    const bool is_missing =
        a.get(1, "boolean").is_true() ? !value.is_true() : value.kind == Value::kUndefined;
    return is_missing ? a.get(0, "default_value", "") : value;
  }
  return apply_list_filter(name, value, a);
}

bool apply_test(const std::string& name, const Value& value, const Arguments& a) {
  const Value::Kind kind = value.kind;
  const bool is_iterable =
      kind == Value::kUndefined || (kind >= Value::kString && kind <= Value::kDict);
  const std::pair<const char*, bool> kinds[] = {
      {"defined", kind != Value::kUndefined},
      {"undefined", kind == Value::kUndefined},
      {"none", kind == Value::kNone},
      {"boolean", kind == Value::kBoolean},
      {"integer", kind == Value::kInteger},
      {"float", kind == Value::kReal},
      {"number", value.is_number()},
      {"string", kind == Value::kString},
      {"mapping", kind == Value::kDict},
      {"callable", kind == Value::kFunction || kind == Value::kUndefined},
      {"iterable", is_iterable},
      {"sequence", is_iterable && !value.is_lazy()}};
  for (const auto& [known, holds] : kinds) {
    if (name == known) return holds;
  }
  if (name == "true" || name == "false")
    return kind == Value::kBoolean && value.integer == (name == "true");
  if (name == "odd" || name == "even") return (value.whole() & 1) == (name == "odd");
  if (name == "divisibleby") return !apply_operator("%", value, a.get(0, "num")).is_true();
  if (name == "sameas") {
    const Value other = a.get(0, "other");
    if (other.kind != Value::kNone && other.kind != Value::kBoolean)
      fail_template({"depute's sameas compares only with none, true or false"});
    return kind == other.kind && value == other;
  }
  const std::pair<const char*, const char*> comparisons[] = {
      {"equalto", "=="}, {"eq", "=="}, {"ne", "!="}, {"lt", "<"},
      {"le", "<="},      {"gt", ">"},  {"ge", ">="}, {"in", "in"}};
  for (const auto& [known, symbol] : comparisons) {
    if (name == known || name == symbol)
      return apply_operator(symbol, value, a.get(0, "")).is_true();
  }
  fail_template({"depute lacks the test \"", name.c_str(), "\""});
}

Value apply_method(const std::string& name, const Value& value, const Arguments& a) {
  refuse_markup(name, value);
  if (name == "get")
    return value.entries(),
           value.contains(a.get(0, "")) ? value.at(a.get(0, "")) : a.get(1, "", nullptr);
  if (name == "keys" || name == "values" || name == "items") {
    List result;
    for (const auto& [key, item] : value.entries()) {
      result.push_back(name == "items"  ? Value(List{key, item}).as(Value::kTuple)
                       : name == "keys" ? key
                                        : item);
    }
    return Value(result).as(Value::kView);
  }
  if (value.kind != Value::kString)
    fail_template({"only a string has the method \"", name.c_str(), "\""});
  const std::string text = value.text();
  const Value first = a.get(0, name == "split" ? "sep" : "");
  // Charge the work budget for a substring search, which may compare much of its pattern at each
  // position of the text.
  if (first.kind == Value::kString) spend(text.size() * (first.string().size() / 64));
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    return stripped(text, first, name != "rstrip", name != "lstrip");
  }
  if (name == "upper" || name == "lower" || name == "capitalize" || name == "title")
    return recased(text, name);
  if (name == "split")
    return split(text, first, std::max<int64_t>(a.get(1, "maxsplit", int64_t{-1}).whole(), -1));
  if (name == "join") return joined(first.items(), value);
  if (name == "replace") return apply_filter(name, value, a);
  if (name != "format" && a.positional.size() > 1)
    fail_template({"depute has no method \"", name.c_str(), "\" with several arguments"});
  if (name == "startswith" || name == "endswith") {
    const List choices = first.kind == Value::kList ? first.items() : List{first};
    return std::any_of(choices.begin(), choices.end(), [&](const Value& choice) {
      return (name == "startswith" ? starts_with : ends_with)(text, choice.string());
    });
  }
  if (name == "count") return static_cast<int64_t>(split(text, first.string(), -1).size() - 1);
  if (name == "find" || name == "rfind") {
    const size_t at = name == "find" ? text.find(first.string()) : text.rfind(first.string());
    return at == text.npos ? int64_t{-1} : static_cast<int64_t>(Value(text.substr(0, at)).size());
  }
  if (name != "format") fail_template({"depute lacks the method \"", name.c_str(), "\""});
  const List parts = split(text, "{}", -1);
  std::string filled;
  for (size_t i = 0; i < parts.size(); ++i)
    filled += (i ? a.get(i - 1, "").text() : "") + parts[i].text();
  for (const Value& part : parts) {
    if (part.text().find_first_of("{}") != std::string::npos)
      fail_template({"depute's format fills only plain {} fields"});
  }
  return filled;
}

}  // namespace depute::text::jinja
