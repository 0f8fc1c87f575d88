// Relations between the inputs' sizes, as programs for a stack machine.
#pragma once

#include "runtime/executor/inputs.hpp"

namespace depute {

// `code` is pairs of an opcode and an operand. False also if it is damaged or overflows.
bool holds(flat::Vector<int64_t> code, Arguments inputs);

// A size of an input, or with a `dim` of -1 an integer input, that a condition reads.
struct Read {
  size_t input;
  int32_t dim;
  int64_t value;
};
constexpr size_t kMostReads = 8;

// Lists the first distinct things that `code` reads, for a message, and returns their number.
size_t reads_of(flat::Vector<int64_t> code, Arguments inputs, Read (&reads)[kMostReads]);

}  // namespace depute
