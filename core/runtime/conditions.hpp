// Relations between the inputs' sizes, as programs for a stack machine.
#pragma once

#include "runtime/inputs.hpp"

namespace depute {

// `code` is pairs of an opcode and an operand. False also if it is damaged or overflows.
bool holds(flat::Vector<int64_t> code, Arguments inputs);

}  // namespace depute
