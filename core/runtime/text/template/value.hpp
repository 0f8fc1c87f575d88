// The values of a template, which behave as Python's do.
#pragma once

#include <functional>

#include "runtime/text/unicode.hpp"

namespace depute::text::jinja {

[[noreturn]] inline void fail_template(MessageParts why) {
  Message message;
  message.append(why);
  fail(DEPUTE_INVALID_FILE, {"the file's chat template fails: ", message.text()});
}

// The limits on one rendering. A unit of work is about one byte that is written or read.
inline constexpr size_t kMaxWork = 256 << 20, kWorkPerStep = 64, kMaxDepth = 100;
inline thread_local size_t work_left = 0;

inline void spend(size_t work) {
  if (work > work_left) fail_template({"it takes too much time or memory"});
  work_left -= work;
}

// Counts one level of recursion for as long as it lives.
class Nested {
 public:
  explicit Nested(size_t& depth) : depth_(depth) {
    if (depth_ >= 4 * kMaxDepth) fail_template({"it nests too deeply"});
    ++depth_;
  }
  ~Nested() { --depth_; }

 private:
  size_t& depth_;
};

struct Value;
struct Arguments;
using List = std::vector<Value>;
// A dict keeps its keys in order.
using Entries = std::vector<std::pair<Value, Value>>;
using Function = std::function<Value(const Arguments&)>;

// Values are immutable, except for namespaces. The interpreter owns the namespaces, and a Value
// only points to one, so a reference cycle cannot leak.
struct Value {
  enum Kind {
    kUndefined,
    kNone,
    kBoolean,
    kInteger,
    kReal,
    kString,
    kList,
    kDict,
    kNamespace,
    kFunction
  };

  // Marks a Python type that is stored as a list or a string, but behaves a little differently.
  enum Variety {
    kPlain,
    kTuple,
    kRange,
    kView,      // a dict's keys(), values() or items()
    kIterator,  // the result of a filter such as `select`, which is true even if it is empty
    kMarkup     // the result of the filter `safe`, which escapes HTML in a string added to it
  };

  Value() = default;
  Value(std::nullptr_t) : kind(kNone) {}
  Value(bool truth) : kind(kBoolean), integer(truth) {}
  Value(int64_t number) : kind(kInteger), integer(number) {}
  Value(double number) : kind(kReal), real(number) {}
  Value(std::string text);
  Value(const char* text) : Value(std::string(text)) {}
  Value(List items);
  Value(Entries entries);
  explicit Value(Entries* attributes) : kind(kNamespace), attributes(attributes) {}
  explicit Value(const Function* function) : kind(kFunction), function(function) {}

  Value as(Variety wanted) const {
    Value copy = *this;
    return copy.variety = wanted, copy;
  }

  bool is_whole() const { return kind == kBoolean || kind == kInteger; }
  bool is_number() const { return is_whole() || kind == kReal; }
  bool is_lazy() const { return variety == kView || variety == kIterator; }
  bool is_true() const;

  // Each of these fails for a value of another kind.
  int64_t whole() const;
  double number() const;
  const std::string& string() const;
  const Entries& entries() const;

  // What a loop visits: a list's items, a dict's keys or a string's characters.
  List items() const;
  size_t size() const;
  // `value[key]`: an item or an entry, or else a method of that name, or else undefined.
  Value at(const Value& key) const;
  // `value.name`, which unlike `value[name]` prefers a method to a dict's entry.
  Value attribute(const Value& name) const;
  bool contains(const Value& item) const;
  // As Python's `str` and `repr`.
  std::string text() const;
  std::string quoted() const;

  Kind kind = kUndefined;
  Variety variety = kPlain;
  union {
    int64_t integer = 0;
    double real;
    Entries* attributes;
    const Function* function;
  };

 private:
  const List& list() const { return *static_cast<const List*>(data_.get()); }

  // Points to a std::string, a List or an Entries, depending on `kind`.
  std::shared_ptr<const void> data_;
  size_t depth_ = 0;
};

bool operator==(const Value& a, const Value& b);
bool operator<(const Value& a, const Value& b);
void set_entry(Entries& entries, const Value& key, Value value);

struct Arguments {
  List positional;
  Entries named;

  Value get(size_t index, const char* name, Value otherwise = {}) const {
    if (index < positional.size()) return positional[index];
    for (const auto& [key, value] : named) {
      if (key.string() == name) return value;
    }
    return otherwise;
  }
};

// Truncates a number to an integer. Fails from a magnitude of 2^53, where doubles become inexact.
int64_t exact_integer(double number);

Value from_json(std::string_view json);
// `settings` are those of Python's json.dumps.
std::string to_json(const Value& value, const Arguments& settings);

Value apply_operator(const std::string& symbol, const Value& a, const Value& b);
Value slice(const Value& value, const Value& start, const Value& stop, const Value& step);
Value apply_filter(const std::string& name, const Value& value, const Arguments& arguments);
bool apply_test(const std::string& name, const Value& value, const Arguments& arguments);
// Calls a method of a string or a dict.
Value apply_method(const std::string& name, const Value& value, const Arguments& arguments);

}  // namespace depute::text::jinja
