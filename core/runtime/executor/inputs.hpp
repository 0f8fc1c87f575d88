// Checks a method's inputs against what was exported, and binds them, in place or through a copy.
#pragma once

#include "depute/depute.h"
#include "runtime/loader/value_table.hpp"

namespace depute {

using Arguments = Span<const depute_argument>;

// Converts a value to the C API's struct, with its current sizes or with their upper bounds.
depute_argument describe(const Value& value, bool upper_bounds);

class Inputs {
 public:
  struct Input {
    Value* value;
    Value declared;    // as the file declares it
    flat::Table info;  // depute's metadata, if the file has any
    const char* name;  // empty if the file has none
    bool written;      // whether the model mutates it
    bool was_output;   // whether this run's argument is an output of the previous run
    void* staging;     // holds a copy, if the caller's memory cannot be used in place
  };

  Status load(Context& ctx, const ValueTable& values, flat::Table plan, flat::Table metadata);
  Span<const Input> all() const { return inputs_; }

  // Returns an input's `staging`, which is allocated on first use.
  Status staging(Context& ctx, size_t index, void*& memory);
  Status bind(Context& ctx, const ValueTable& values, Arguments given);
  // Copies mutated inputs back to the caller's memory, if the run worked on copies of them.
  void write_back(Arguments given) const;

 private:
  Status check(Context& ctx, Arguments given) const;

  Span<Input> inputs_;
  flat::Vector<flat::Table> guards_;
};

// Returns the lower bound of a size. `info` is the input's metadata, which may be absent.
int64_t min_size(const StoredTensor& tensor, flat::Table info, int32_t dim);
// Appends an error about an input: its `problem`, what was expected, and the `remedy`.
void explain_input(Message& message, const Inputs::Input& input, size_t index,
                   std::string_view problem, const char* remedy = "Give one of that kind");

}  // namespace depute
