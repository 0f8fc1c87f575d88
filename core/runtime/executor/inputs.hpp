// A method's inputs: checked against what was exported, then read in place or converted.
#pragma once

#include "depute/depute.h"
#include "runtime/loader/value_table.hpp"

namespace depute {

using Arguments = Span<const depute_argument>;

// A value as the C API shows it, with its present sizes or its largest.
depute_argument describe(const Value& value, bool largest);

class Inputs {
 public:
  struct Input {
    Value* value;
    Value declared;
    flat::Table info;
    const char* name;  // empty if the file has none
    bool written;
    void* staging;
  };

  Status load(Context& ctx, const ValueTable& values, flat::Table plan, flat::Table metadata);
  Span<const Input> all() const { return inputs_; }

  Status bind(Context& ctx, const ValueTable& values, Arguments given);
  // Hands mutated inputs back to the caller, if they were converted.
  void write_back(Arguments given) const;

 private:
  Status check(Context& ctx, Arguments given) const;

  Span<Input> inputs_;
  flat::Vector<flat::Table> conditions_;
};

// `info` is the input's metadata, if there is any.
int64_t min_size(const StoredTensor& tensor, flat::Table info, int32_t dim);
// Appends what came, what was expected and what to do.
void explain_input(Message& message, const Inputs::Input& input, size_t index,
                   std::string_view problem, const char* remedy = "Give one of that kind");

}  // namespace depute
