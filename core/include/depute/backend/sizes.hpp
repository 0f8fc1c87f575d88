// Integer arithmetic for the dynamic size expressions that a backend evaluates in each run.
#pragma once

#include <algorithm>
#include <cstdint>

namespace depute {
inline namespace for_backends {

enum class SizeOperator { kAdd, kMul, kFloorDiv, kMod, kMax, kMin };

// Division and modulo round as in Python. The operands may come from a damaged blob, so every case
// is defined: overflow wraps around, and a divisor of 0 gives 0.
constexpr int64_t compute_size(SizeOperator op, int64_t a, int64_t b) {
  const uint64_t x = a, y = b;
  if (op == SizeOperator::kAdd) return x + y;
  if (op == SizeOperator::kMul) return x * y;
  if (op == SizeOperator::kMax) return std::max(a, b);
  if (op == SizeOperator::kMin) return std::min(a, b);
  if (b == 0) return 0;
  const uint64_t quotient = b == -1 ? -x : a / b - (a % b != 0 && (a < 0) != (b < 0));
  return op == SizeOperator::kFloorDiv ? quotient : x - quotient * y;
}

}  // namespace for_backends
}  // namespace depute
