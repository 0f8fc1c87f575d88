// Builds a template's syntax tree by recursive descent.
#include "runtime/text/template/lexer.hpp"
#include "runtime/text/template/syntax.hpp"

namespace depute::text::jinja {
namespace {

using Symbols = std::initializer_list<std::string_view>;

Node literal(Value value) { return {Node::kLiteral, "", {}, std::move(value)}; }

template <class... Children>
Node node(Node::Kind kind, std::string name, Children... children) {
  Node made{kind, std::move(name)};
  (made.children.push_back(std::move(children)), ...);
  return made;
}

class Parser {
 public:
  explicit Parser(std::string_view source) : words_(split_into_words(source)) {}

  // Parses statements up to a tag that starts with one of `ends`, or else to the template's end.
  Node block(Symbols ends = {}) {
    const Nested nested(depth_);
    Node result{Node::kBlock};
    while (next().kind != Word::kEnd || ends.size()) {
      if (next().kind == Word::kText) {
        result.children.push_back(literal(words_[at_++].value));
      } else if (accept({"{{"})) {
        result.children.push_back(tuple()), expect("}}");
      } else if (expect("{%"), accept(ends)) {
        break;
      } else {
        chained_ = 0, result.children.push_back(statement()), expect("%}");
      }
    }
    return result;
  }

 private:
  const Word& next(size_t ahead = 0) const {
    return words_[std::min(at_ + ahead, words_.size() - 1)];
  }
  const std::string& last() const { return words_[at_ - 1].symbol; }
  bool sees(Symbols symbols) const {
    return std::find(symbols.begin(), symbols.end(), next().symbol) != symbols.end();
  }
  bool accept(Symbols symbols) { return sees(symbols) && ++at_; }
  bool sees_name() const {
    return std::isalpha(uint8_t(next().symbol[0])) || next().symbol[0] == '_';
  }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    const std::string found =
        next().kind == Word::kEnd ? "its end" : next().symbol + next().value.text();
    fail_template({"depute expects ", wanted, ", but finds ", found.substr(0, 40).c_str()});
  }
  void expect(std::string_view symbol) {
    if (!accept({symbol})) unexpected(symbol);
  }
  std::string name() { return sees_name() ? words_[at_++].symbol : (unexpected("a name"), ""); }
  Node body(Symbols ends) { return expect("%}"), block(ends); }

  // Limits the length of a chain such as `a + b + c`. Each link deepens the syntax tree, but the
  // parser does not recurse for it, so the limit on recursion depth does not catch it.
  Node linked(Node made) {
    if (++chained_ > 4 * kMaxDepth) fail_template({"an expression is too long"});
    return made;
  }

  Node statement() {
    if (accept({"if"})) return conditional();
    if (accept({"for"})) return loop();
    if (accept({"break", "continue"})) return {Node::kJump, last()};
    // transformers uses this tag to mark the assistant's text for training. It changes no output.
    if (accept({"generation"})) return body({"endgeneration"});
    if (accept({"set"})) {
      Node target = targets();
      return node(Node::kSet, "", std::move(target), accept({"="}) ? tuple() : body({"endset"}));
    }
    if (accept({"filter"})) {
      Node filter = with_arguments(node(Node::kFilter, name(), Node{}));
      return filter.children[0] = body({"endfilter"}), filter;
    }
    if (!accept({"macro"})) unexpected("a statement that it knows");
    Node macro = with_arguments(node(Node::kMacro, name(), Node{}));
    for (Node& parameter : macro.children) {
      if (parameter.kind == Node::kName) parameter = node(Node::kKeyword, parameter.name, Node{});
      if (parameter.kind != Node::kKeyword && &parameter != &macro.children[0])
        unexpected("parameters");
    }
    return macro.children[0] = body({"endmacro"}), macro;
  }

  Node conditional() {
    const Nested nested(depth_);
    Node made = node(Node::kIf, "", tuple());
    made.children.push_back(body({"elif", "else", "endif"}));
    made.children.push_back(last() == "elif"   ? conditional()
                            : last() == "else" ? body({"endif"})
                                               : Node{});
    return made;
  }

  Node loop() {
    Node made = node(Node::kFor, "", targets());
    expect("in"), made.children.push_back(binary(0));
    made.children.push_back(accept({"if"}) ? expression() : literal(true));
    made.children.push_back(body({"else", "endfor"}));
    made.children.push_back(last() == "else" ? body({"endfor"}) : Node{});
    return made;
  }

  // Parses the target of `set` or `for`: a name, names to unpack into, or a namespace's attribute.
  Node targets() {
    const bool has_brackets = accept({"("});
    Node names = node(Node::kList, "", Node{Node::kName, name()});
    if (accept({"."})) return node(Node::kItem, "", names.children[0], literal(name()));
    while (accept({","})) names.children.push_back({Node::kName, name()});
    if (has_brackets) expect(")");
    return names.children.size() == 1 ? names.children[0] : names;
  }

  Node tuple() {
    if (depth_ == 0 || last() == "{{") chained_ = 0;
    Node items = node(Node::kList, "tuple", expression());
    if (!sees({","})) return std::move(items.children[0]);
    while (accept({","}) && !sees({")", "%}", "}}"})) items.children.push_back(expression());
    return items;
  }

  Node expression() {
    const Nested nested(depth_);
    Node value = binary(0);
    if (!accept({"if"})) return value;
    Node condition = binary(0);
    return node(Node::kIf, "", std::move(condition), std::move(value),
                accept({"else"}) ? expression() : Node{});
  }

  // Parses the operators of one level of precedence, from 0, the loosest.
  Node binary(size_t level) {
    static const std::vector<std::string> kLevels[] = {
        {"or"},     {"and"}, {"==", "!=", "<", ">", "<=", ">=", "in", "not"},
        {"+", "-"}, {"~"},   {"*", "/", "//", "%"},
        {"**"}};
    constexpr size_t kComparisons = 2;
    if (level == std::size(kLevels)) return filtered(unary());
    if (level == kComparisons && accept({"not"})) {
      const Nested nested(depth_);
      return node(Node::kNot, "", binary(level));
    }
    Node left = binary(level + 1);
    const std::vector<std::string>& symbols = kLevels[level];
    for (bool is_first = true; std::count(symbols.begin(), symbols.end(), next().symbol);
         is_first = false) {
      std::string symbol = words_[at_++].symbol;
      if (symbol == "not") expect("in"), symbol = "not in";
      const Node::Kind kind = level == kComparisons && !is_first ? Node::kChained : Node::kOperator;
      Node right = binary(level + 1);
      left = linked(node(kind, symbol, std::move(left), std::move(right)));
    }
    return left;
  }

  Node unary() {
    if (!accept({"-", "+"})) return suffixed(primary());
    const Nested nested(depth_);
    const std::string sign = last();
    return node(Node::kOperator, "*", literal(int64_t{sign == "-" ? -1 : 1}), unary());
  }

  Node primary() {
    if (next().kind == Word::kLiteral) {
      Value value = words_[at_++].value;
      while (next().value.kind == Value::kString && next().kind == Word::kLiteral) {
        value = apply_operator("+", value, words_[at_++].value);
      }
      return literal(value);
    }
    if (accept({"true", "True", "false", "False"})) return literal(last().size() == 4);
    if (accept({"none", "None"})) return literal(nullptr);
    if (accept({"("})) {
      Node inner = sees({")"}) ? Node{Node::kList, "tuple"} : tuple();
      return expect(")"), inner;
    }
    if (!accept({"[", "{"})) return {Node::kName, name()};
    const bool is_dict = last() == "{";
    const std::string_view end = is_dict ? "}" : "]";
    Node items{is_dict ? Node::kDict : Node::kList};
    while (!accept({end})) {
      items.children.push_back(expression());
      if (is_dict) expect(":"), items.children.push_back(expression());
      if (!sees({end})) expect(",");
    }
    return items;
  }

  // Appends the arguments in round brackets, if there are any.
  Node with_arguments(Node call) {
    for (bool more = accept({"("}); more && !accept({")"});) {
      std::string keyword = next(1).symbol == "=" ? name() : "";
      if (!keyword.empty()) expect("=");
      if (keyword.empty() && accept({"**"})) keyword = "**";
      call.children.push_back(keyword.empty() ? expression()
                                              : node(Node::kKeyword, keyword, expression()));
      if (!sees({")"})) expect(",");
    }
    return call;
  }

  Node subscripted(Node value) {
    Node made = node(Node::kItem, "", std::move(value));
    do {
      made.children.push_back(sees({":", "]"}) ? Node{} : expression());
    } while (made.children.size() < 4 && accept({":"}));
    if (made.children.size() > 2) made.kind = Node::kSlice, made.children.resize(4);
    return expect("]"), made;
  }

  Node suffixed(Node value) {
    for (; sees({".", "[", "("}); value = linked(std::move(value))) {
      if (accept({"["})) {
        value = subscripted(std::move(value));
      } else if (!accept({"."})) {
        value = with_arguments(node(Node::kCall, "", std::move(value)));
      } else if (next(1).symbol == "(") {
        value = with_arguments(node(Node::kMethod, name(), std::move(value)));
      } else {
        value = node(Node::kItem, ".", std::move(value),
                     literal(sees_name() ? name() : primary().value));
      }
    }
    return value;
  }

  Node filtered(Node value) {
    for (; accept({"|", "is"}); value = linked(std::move(value))) {
      const bool is_test = last() == "is", is_negated = is_test && accept({"not"});
      value = with_arguments(node(is_test ? Node::kTest : Node::kFilter, name(), std::move(value)));
      // A test's single argument needs no parentheses, as in `x is divisibleby 3`.
      const bool follows = (sees_name() && !sees({"else", "or", "and", "if", "is"})) ||
                           next().kind == Word::kLiteral || sees({"[", "{"});
      if (is_test && last() != ")" && follows) value.children.push_back(suffixed(primary()));
      if (is_negated) value = node(Node::kNot, "", std::move(value));
    }
    return value;
  }

  const std::vector<Word> words_;
  size_t at_ = 0, depth_ = 0, chained_ = 0;
};

}  // namespace

Node parse(std::string_view source) { return Parser(source).block(); }

}  // namespace depute::text::jinja
