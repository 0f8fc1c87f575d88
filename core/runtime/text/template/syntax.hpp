// A template's syntax tree, and the functions that make it and run it.
#pragma once

#include "runtime/text/template/value.hpp"

namespace depute::text::jinja {

// The comment beside each kind says what its node's `name` and `children` hold. Where it describes
// both, the name comes before the semicolon.
struct Node {
  enum Kind {
    kLiteral,   // no name or children, only a `value`
    kName,      // the variable's name
    kList,      // "tuple" or ""; the items
    kDict,      // keys and values in turn
    kItem,      // "." for an attribute, or ""; the container, and the key
    kSlice,     // the container, start, stop and step
    kOperator,  // the symbol; two operands
    kChained,   // in `a < b < c`, the last symbol; the comparison `a < b`, and `c`
    kNot,       // the operand
    kCall,      // the function, and then the arguments
    kMethod,    // the method's name; the object, and then the arguments
    kFilter,    // the filter's name; the value, and then the arguments
    kTest,      // the test's name; the value, and then the arguments
    kKeyword,   // the argument's name, or "**" for a dict of them; its value
    kIf,        // the condition, and the two alternatives
    kBlock,     // statements, whose output is joined
    kFor,       // the target, the items, the condition, the body, and the body if there are none
    kSet,       // the target, and the value
    kMacro,     // the macro's name; the body, and then a kKeyword for each parameter
    kJump,      // "break" or "continue"
  };

  Kind kind = kLiteral;
  std::string name = {};
  std::vector<Node> children = {};
  Value value = {};
};

// Parses with the settings that transformers uses: trim_blocks and lstrip_blocks.
Node parse(std::string_view source);
std::string render(const Node& root, const Entries& variables);

}  // namespace depute::text::jinja
