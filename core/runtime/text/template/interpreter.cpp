// Renders a template's syntax tree.
#include <ctime>
#include <deque>
#include <optional>

#include "runtime/text/template/syntax.hpp"

namespace depute::text::jinja {
namespace {

Value range(const Arguments& a) {
  const bool has_start = a.positional.size() > 1;
  const double stop = a.get(has_start, "").whole(), step = a.get(2, "", int64_t{1}).whole();
  List numbers;
  for (double i = has_start ? a.get(0, "").whole() : 0; step < 0 ? i > stop : i < stop; i += step) {
    spend(kWorkPerStep), numbers.push_back(apply_filter("int", i, {}));
  }
  return Value(numbers).as(Value::kRange);
}

// Merges the entries of the first argument, an optional dict, with the keyword arguments.
Entries merged(const Arguments& a) {
  Entries entries = a.get(0, "", Entries{}).entries();
  for (const auto& [key, value] : a.named) set_entry(entries, key, value);
  return spend(2 * kWorkPerStep * entries.size()), entries;
}

Value raise_exception(const Arguments& a) {
  fail(DEPUTE_INVALID_ARGUMENT,
       {"the model's chat template refuses these messages: ", a.get(0, "message").text().c_str()});
}

Value strftime_now(const Arguments& a) {
  const std::time_t now = std::time(nullptr);
  std::tm local;
  char text[256];
  const size_t size = std::strftime(text, sizeof(text), a.get(0, "format").text().c_str(),
                                    localtime_r(&now, &local));
  return repaired({text, size});
}

class Interpreter {
 public:
  explicit Interpreter(const Entries& variables) {
    define("range", range), define("raise_exception", raise_exception);
    define("strftime_now", strftime_now);
    define("dict", [](const Arguments& a) { return Value(merged(a)); });
    define("namespace",
           [this](const Arguments& a) { return Value(&namespaces_.emplace_back(merged(a))); });
    for (const auto& [name, value] : variables) set_entry(globals_.variables, name, value);
  }

  // Returns the value of an expression, or the text that a statement outputs.
  Value evaluate(const Node& node) {
    spend(kWorkPerStep);
    const Nested nested(depth_);
    const auto child = [&](size_t index) { return evaluate(node.children[index]); };
    switch (node.kind) {
      case Node::kName:
        return look_up(node.name);
      case Node::kList:
        return Value(arguments_of(node, 0).positional)
            .as(node.name == "tuple" ? Value::kTuple : Value::kPlain);
      case Node::kDict:
        return dict(node);
      case Node::kItem:
        return node.name == "." ? child(0).attribute(child(1)) : child(0).at(child(1));
      case Node::kSlice:
        return slice(child(0), child(1), child(2), child(3));
      case Node::kNot:
        return !child(0).is_true();
      case Node::kIf:
        return child(child(0).is_true() ? 1 : 2);
      case Node::kOperator: {
        const Value left = child(0);
        if (node.name != "and" && node.name != "or")
          return apply_operator(node.name, left, child(1));
        return left.is_true() == (node.name == "or") ? left : child(1);
      }
      case Node::kChained:
        return compare(node).has_value();
      case Node::kCall:
      case Node::kMethod:
      case Node::kFilter:
      case Node::kTest:
        return call(node, child(0));
      case Node::kBlock:
        return block(node);
      case Node::kFor:
        return loop(node);
      case Node::kSet:
        return assign(node.children[0], child(1)), Value();
      case Node::kMacro:
        if (scope_ != &globals_) fail_template({"depute lacks macros inside a loop or a macro"});
        return define(node.name, [this, &node](const Arguments& a) { return expand(node, a); }),
               Value();
      case Node::kJump:
        return jump_ = node.name, Value();
      default:
        return node.value;
    }
  }

 private:
  struct Scope {
    Scope* outer;
    Entries variables = {};
  };

  // A new scope, which is the current scope for as long as this object lives.
  struct Entered : Scope {
    Entered(Scope*& current, Scope* outer)
        : Scope{outer}, current(current), before(std::exchange(current, this)) {}
    ~Entered() { current = before; }
    Scope *&current, *before;
  };

  void define(const std::string& name, Function function) {
    set_entry(scope_->variables, name, Value(&functions_.emplace_back(std::move(function))));
  }

  Value look_up(const std::string& name) const {
    for (const Scope* scope = scope_; scope; scope = scope->outer) {
      spend(scope->variables.size());
      for (const auto& [key, value] : scope->variables) {
        if (key.string() == name) return value;
      }
    }
    if (scope_ != &globals_ && (name == "varargs" || name == "kwargs"))
      fail_template({"depute lacks a macro's ", name.c_str()});
    return {};
  }

  Arguments arguments_of(const Node& node, size_t first) {
    Arguments arguments;
    for (size_t i = first; i < node.children.size(); ++i) {
      const Node& child = node.children[i];
      if (child.kind == Node::kKeyword && child.name == "**") {
        const Value given = evaluate(child.children[0]);
        for (const auto& [key, value] : given.entries())
          set_entry(arguments.named, key.string(), value);
      } else if (child.kind == Node::kKeyword) {
        set_entry(arguments.named, child.name, evaluate(child.children[0]));
      } else {
        arguments.positional.push_back(evaluate(child));
      }
    }
    return arguments;
  }

  // Returns the last operand of a chain of comparisons, or nothing if one of them is false.
  std::optional<Value> compare(const Node& node) {
    const Nested nested(depth_);
    const std::optional<Value> left =
        node.kind == Node::kChained ? compare(node.children[0]) : evaluate(node.children[0]);
    if (!left) return std::nullopt;
    const Value right = evaluate(node.children[1]);
    return apply_operator(node.name, *left, right).is_true() ? std::optional(right) : std::nullopt;
  }

  Value dict(const Node& node) {
    const List parts = arguments_of(node, 0).positional;
    Entries entries;
    for (size_t i = 0; i < parts.size(); i += 2) set_entry(entries, parts[i], parts[i + 1]);
    return entries;
  }

  Value call(const Node& node, const Value& subject) {
    const Arguments arguments = arguments_of(node, 1);
    if (node.kind == Node::kFilter) return apply_filter(node.name, subject, arguments);
    if (node.kind == Node::kTest) return apply_test(node.name, subject, arguments);
    if (node.kind == Node::kMethod) return apply_method(node.name, subject, arguments);
    if (subject.kind != Value::kFunction)
      fail_template({"\"", node.children[0].name.c_str(), "\" is not a function"});
    return (*subject.function)(arguments);
  }

  Value block(const Node& node) {
    std::string output;
    for (size_t i = 0; i < node.children.size() && jump_.empty(); ++i) {
      output += evaluate(node.children[i]).text();
    }
    return output;
  }

  void assign(const Node& target, const Value& value) {
    if (target.kind == Node::kName) return set_entry(scope_->variables, target.name, value);
    if (target.kind == Node::kItem) {
      const Value owner = evaluate(target.children[0]);
      if (owner.kind != Value::kNamespace)
        fail_template({"only a namespace's attributes can be set"});
      return set_entry(*owner.attributes, target.children[1].value, value);
    }
    const List items = value.items();
    if (items.size() != target.children.size())
      fail_template({"it unpacks another number of values"});
    for (size_t i = 0; i < items.size(); ++i) assign(target.children[i], items[i]);
  }

  Value loop(const Node& node) {
    const List all = evaluate(node.children[1]).items();
    const auto passes = [&](const Value& item) {
      const Entered scope(scope_, scope_);
      assign(node.children[0], item);
      return evaluate(node.children[2]).is_true();
    };
    List items;
    std::copy_if(all.begin(), all.end(), std::back_inserter(items), passes);
    if (items.empty()) return evaluate(node.children[4]);
    std::string output;
    for (int64_t i = 0, count = items.size(); i < count; ++i) {
      Entered scope(scope_, scope_);
      const List state = {i + 1,
                          i,
                          count - i,
                          count - i - 1,
                          i == 0,
                          i + 1 == count,
                          count,
                          i ? items[i - 1] : Value(),
                          i + 1 < count ? items[i + 1] : Value(),
                          int64_t{1},
                          int64_t{0}};
      Entries attributes;
      for (size_t k = 0; k < state.size(); ++k)
        attributes.emplace_back(loop_attributes_[k], state[k]);
      scope.variables = {{"loop", std::move(attributes)}};
      assign(node.children[0], items[i]);
      output += evaluate(node.children[3]).text();
      if (std::exchange(jump_, "") == "break") break;
    }
    // Jinja tests each item just before its turn, which matters only if the body changes the test.
    if (size_t(std::count_if(all.begin(), all.end(), passes)) != items.size())
      fail_template({"a loop's body changes the result of its `if`"});
    return output;
  }

  Value expand(const Node& macro, const Arguments& arguments) {
    Entered scope(scope_, &globals_);
    for (size_t i = 1; i < macro.children.size(); ++i) {
      const Node& parameter = macro.children[i];
      set_entry(scope.variables, parameter.name,
                arguments.get(i - 1, parameter.name.c_str(), evaluate(parameter.children[0])));
    }
    return evaluate(macro.children[0]);
  }

  const List loop_attributes_ = {"index",  "index0",   "revindex", "revindex0", "first", "last",
                                 "length", "previtem", "nextitem", "depth",     "depth0"};
  Scope globals_{nullptr};
  Scope* scope_ = &globals_;
  std::deque<Entries> namespaces_;
  std::deque<Function> functions_;
  // A pending "break" or "continue", which makes each block exit until the loop handles it.
  std::string jump_;
  size_t depth_ = 0;
};

}  // namespace

std::string render(const Node& root, const Entries& variables) {
  return Interpreter(variables).evaluate(root).text();
}

}  // namespace depute::text::jinja
