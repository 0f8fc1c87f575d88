// Guards: the relations between input sizes that export assumed, which every run checks. A file
// stores each guard as code for a small stack machine.
#pragma once

#include "runtime/executor/inputs.hpp"

namespace depute {

// Evaluates a guard, whose `code` is (opcode, operand) pairs. Damaged or overflowing code fails.
bool guard_holds(flat::Vector<int64_t> code, Arguments inputs);

// A value that a guard reads: size `dim` of a tensor input, or an integer input if `dim` is -1.
struct GuardRead {
  size_t input;
  int32_t dim;
  int64_t value;
};
constexpr size_t kMaxGuardReads = 8;

// Lists the first distinct values that `code` reads, for an error message. Returns their count.
size_t reads_of(flat::Vector<int64_t> code, Arguments inputs, GuardRead (&reads)[kMaxGuardReads]);

}  // namespace depute
