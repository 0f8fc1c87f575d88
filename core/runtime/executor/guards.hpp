// Guards: the relations between input sizes that export assumed, which every run checks. A file
// stores each guard as code for a small stack machine.
#pragma once

#include "runtime/executor/inputs.hpp"

namespace depute {

// These must match Opcode in depute/format/metadata.py.
enum Opcode { kConstant, kSize, kNumber, kAdd, kMul, kFloorDiv, kMin, kMax, kEqual, kLess };

inline bool apply(int64_t opcode, int64_t& a, int64_t b) {
  switch (opcode) {
    case kAdd:
      return !__builtin_add_overflow(a, b, &a);
    case kMul:
      return !__builtin_mul_overflow(a, b, &a);
    case kFloorDiv:
      if (b == 0 || a == INT64_MIN) return false;
      a = a / b - (a % b != 0 && (a < 0) != (b < 0));
      return true;
    case kMin:
      a = std::min(a, b);
      return true;
    case kMax:
      a = std::max(a, b);
      return true;
    case kEqual:
      a = a == b;
      return true;
    case kLess:
      a = a < b;
      return true;
  }
  return false;
}

// Evaluates a guard, whose `code` is (opcode, operand) pairs. Damaged or overflowing code fails.
inline bool guard_holds(flat::Vector<int64_t> code, Arguments inputs) {
  constexpr size_t kDepth = 32;
  int64_t stack[kDepth];
  size_t depth = 0;
  for (size_t i = 0; i + 1 < code.size(); i += 2) {
    const int64_t opcode = code[i], operand = code[i + 1];
    if (opcode < kConstant || opcode > kNumber) {
      if (depth < 2 || !apply(opcode, stack[depth - 2], stack[depth - 1])) return false;
      --depth;
      continue;
    }
    const uint64_t input = opcode == kSize ? static_cast<uint64_t>(operand) / kMaxRank : operand;
    if (depth == kDepth || (opcode != kConstant && input >= inputs.size())) return false;
    stack[depth++] = opcode == kConstant ? operand
                     : opcode == kSize   ? inputs[input].sizes[operand % kMaxRank]
                                         : inputs[input].integer;
  }
  return depth == 1 && stack[0];
}

// A value that a guard reads: size `dim` of a tensor input, or an integer input if `dim` is -1.
struct GuardRead {
  size_t input;
  int32_t dim;
  int64_t value;
};
constexpr size_t kMaxGuardReads = 8;

// Lists the first distinct values that `code` reads, for an error message. Returns their count.
inline size_t reads_of(flat::Vector<int64_t> code, Arguments inputs,
                       GuardRead (&reads)[kMaxGuardReads]) {
  size_t count = 0;
  for (size_t i = 0; i + 1 < code.size() && count < kMaxGuardReads; i += 2) {
    const uint64_t operand = code[i + 1];
    const bool is_size = code[i] == kSize;
    const uint64_t input = is_size ? operand / kMaxRank : operand;
    if ((!is_size && code[i] != kNumber) || input >= inputs.size()) continue;
    const int32_t dim = is_size ? static_cast<int32_t>(operand % kMaxRank) : -1;
    const auto same = [&](const GuardRead& read) { return read.input == input && read.dim == dim; };
    if (std::any_of(reads, reads + count, same)) continue;
    reads[count++] = {static_cast<size_t>(input), dim,
                      is_size ? inputs[input].sizes[dim] : inputs[input].integer};
  }
  return count;
}

}  // namespace depute
