// Jinja's filters and tests, and the methods of Python's strings and dicts.
#include <cmath>

#include "runtime/text/template/value.hpp"

namespace depute::text::jinja {
namespace {

// Strips the characters in the string `characters`, or white space if that is not a string.
std::string stripped(std::string_view text, const Value& characters, bool left, bool right) {
  const auto is_removed = [&](size_t at) {
    const auto [code, size] = character_at(text, at);
    if (characters.kind == Value::kString)
      return characters.contains(std::string(text.substr(at, size)));
    return is_space(code) || (code >= 0x1C && code <= 0x1F);
  };
  while (left && !text.empty() && is_removed(0)) text.remove_prefix(character_at(text, 0).size);
  while (right && !text.empty() && is_removed(previous_character(text, text.size()))) {
    text = text.substr(0, previous_character(text, text.size()));
  }
  return std::string(text);
}

// `style` is "upper", "lower", "capitalize" or "title".
std::string recased(const std::string& text, const std::string& style) {
  std::string result;
  bool follows_letter = false;
  spend(16 * text.size());
  for_each_character(text, [&](int32_t code, size_t at, size_t) {
    const bool is_upper = style == "upper" || (style == "capitalize" && at == 0) ||
                          (style == "title" && !follows_letter);
    result += is_upper ? utf8(utf8proc_toupper(code)) : lowercase(code);
    follows_letter = utf8proc_islower(code) || utf8proc_isupper(code);
  });
  return result;
}

List split(std::string text, const Value& separator, int64_t most) {
  List parts;
  const bool at_spaces = separator.kind != Value::kString;
  if (!at_spaces && !separator.is_true()) fail_template({"it splits at an empty string"});
  size_t start = 0;
  for (;; --most) {
    const char* spaces = " \t\n\r\f\v";
    if (at_spaces && (start = text.find_first_not_of(spaces, start)) == text.npos) return parts;
    const size_t end =
        at_spaces ? text.find_first_of(spaces, start) : text.find(separator.string(), start);
    if (end == text.npos || most == 0) return parts.push_back(text.substr(start)), parts;
    parts.push_back(text.substr(start, end - start));
    start = end + (at_spaces ? 1 : separator.string().size());
  }
}

std::string joined(const List& items, const Value& separator) {
  std::string text;
  for (const Value& item : items)
    text += (&item == items.data() ? "" : separator.text()) + item.text();
  return text;
}

// Follows a path such as "function.name".
Value attribute_of(Value value, const Value& path) {
  if (path.kind != Value::kString) return path.is_whole() ? value.at(path) : value;
  for (const Value& name : split(path.text(), ".", -1)) value = value.at(name);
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
    if (item.kind == Value::kUndefined) item = arguments.get(SIZE_MAX, "default");
  }
  return items;
}

List sorted(List items, const Value& attribute, bool is_reversed, bool by_case) {
  const auto key = [&](const Value& item) {
    const Value found = attribute_of(item, attribute);
    return found.kind == Value::kString && !by_case ? recased(found.text(), "lower") : found;
  };
  std::stable_sort(items.begin(), items.end(), [&](const Value& a, const Value& b) {
    return is_reversed ? key(b) < key(a) : key(a) < key(b);
  });
  return items;
}

std::string indented(const Value& value, const Arguments& arguments) {
  const Value width = arguments.get(0, "width", int64_t{4});
  const Value margin = width.is_whole() ? apply_operator("*", " ", width) : width;
  List lines = split(value.text(), "\n", -1);
  for (Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (is_first ? arguments.get(1, "first").is_true()
                 : line.is_true() || arguments.get(2, "blank").is_true()) {
      line = margin.text() + line.text();
    }
  }
  return joined(lines, "\n");
}

Value as_number(const Value& value, bool is_whole, const Value& otherwise) {
  const Json parsed = Json::parse(value.kind == Value::kString ? value.text() : "", nullptr, false);
  if (!value.is_number() && !parsed.is_number()) return otherwise;
  const double number = value.is_number() ? value.number() : parsed.get<double>();
  return is_whole && std::abs(number) < 0x1p53 ? Value(static_cast<int64_t>(number)) : number;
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
  if (name == "min" || name == "max") {
    return apply_filter("first", sorted(items, a.get(1, "attribute"), name == "max", false), {});
  }
  if (name == "join") {
    for (Value& item : items) item = attribute_of(item, a.get(1, "attribute"));
    return joined(items, a.get(0, "d"));
  }
  if (name != "unique") fail_template({"depute lacks the filter \"", name.c_str(), "\""});
  Entries seen;
  for (const Value& item : items) set_entry(seen, item, {});
  return Value(seen).items();
}

}  // namespace

Value apply_filter(const std::string& name, const Value& value, const Arguments& a) {
  if (name == "safe" || name == "string") return value.text();
  if (name == "length" || name == "count") return static_cast<int64_t>(value.size());
  if (name == "tojson") return to_json(value, a);
  if (name == "trim") return apply_method("strip", value.text(), a);
  if (name == "upper" || name == "lower" || name == "capitalize" || name == "title") {
    return recased(value.text(), name);
  }
  if (name == "replace") return apply_method(name, value.text(), a);
  if (name == "indent") return indented(value, a);
  if (name == "int") return as_number(value, true, a.get(0, "default", int64_t{0}));
  if (name == "float") return as_number(value, false, a.get(0, "default", 0.0));
  if (name == "abs") return value.number() < 0 ? apply_operator("-", int64_t{0}, value) : value;
  if (name == "reverse") return slice(value, {}, {}, int64_t{-1});
  if (name == "items")
    return value.kind == Value::kUndefined ? List{} : apply_method(name, value, a);
  if (name == "dictsort")
    return sorted(apply_method("items", value, {}).items(), int64_t{0}, false, false);
  if (name == "map") return mapped(value, a);
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr") {
    return selected(name, value, a);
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
  const std::pair<const char*, bool> kinds[] = {{"defined", kind != Value::kUndefined},
                                                {"undefined", kind == Value::kUndefined},
                                                {"none", kind == Value::kNone},
                                                {"boolean", kind == Value::kBoolean},
                                                {"integer", kind == Value::kInteger},
                                                {"float", kind == Value::kReal},
                                                {"number", value.is_number()},
                                                {"string", kind == Value::kString},
                                                {"mapping", kind == Value::kDict},
                                                {"callable", kind == Value::kFunction},
                                                {"iterable", is_iterable},
                                                {"sequence", is_iterable}};
  for (const auto& [known, holds] : kinds) {
    if (name == known) return holds;
  }
  if (name == "true" || name == "false")
    return kind == Value::kBoolean && value.integer == (name == "true");
  if (name == "odd" || name == "even") return (value.whole() & 1) == (name == "odd");
  if (name == "divisibleby") return !apply_operator("%", value, a.get(0, "num")).is_true();
  const std::pair<const char*, const char*> comparisons[] = {
      {"equalto", "=="}, {"eq", "=="}, {"sameas", "=="}, {"ne", "!="}, {"lt", "<"},
      {"le", "<="},      {"gt", ">"},  {"ge", ">="},     {"in", "in"}};
  for (const auto& [known, symbol] : comparisons) {
    if (name == known || name == symbol)
      return apply_operator(symbol, value, a.get(0, "")).is_true();
  }
  fail_template({"depute lacks the test \"", name.c_str(), "\""});
}

Value apply_method(const std::string& name, const Value& value, const Arguments& a) {
  if (name == "get")
    return value.entries(),
           value.contains(a.get(0, "")) ? value.at(a.get(0, "")) : a.get(1, "", nullptr);
  if (name == "keys" || name == "values" || name == "items") {
    List result;
    for (const auto& [key, item] : value.entries()) {
      result.push_back(name == "items" ? Value(List{key, item}) : name == "keys" ? key : item);
    }
    return result;
  }
  if (value.kind != Value::kString)
    fail_template({"only a string has the method \"", name.c_str(), "\""});
  const std::string text = value.text();
  const Value first = a.get(0, name == "split" ? "sep" : "");
  // A search may compare much of its pattern at each position.
  if (first.kind == Value::kString) spend(text.size() * (first.string().size() / 64));
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    return stripped(text, first, name != "rstrip", name != "lstrip");
  }
  if (name == "upper" || name == "lower" || name == "capitalize" || name == "title")
    return recased(text, name);
  if (name == "split")
    return split(text, first, std::max<int64_t>(a.get(1, "maxsplit", int64_t{-1}).whole(), -1));
  if (name == "join") return joined(first.items(), value);
  if (name == "replace") {
    return joined(
        split(text, first.text(), std::max<int64_t>(a.get(2, "count", int64_t{-1}).whole(), -1)),
        a.get(1, "new"));
  }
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
