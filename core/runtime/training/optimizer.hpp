// The arithmetic of SGD and Adam, in the order that PyTorch does it.
#pragma once

#include "depute/train.h"
#include "runtime/span.hpp"

namespace depute {

// How many floats an optimizer remembers for each weight. They start at zero.
inline size_t moment_count(const depute_optimizer& optimizer) {
  return optimizer.kind == DEPUTE_SGD ? optimizer.momentum != 0 : 2;
}

bool all_finite(Span<const float> values);
// `step` counts from 1.
void update(const depute_optimizer& optimizer, int64_t step, Span<float> weights,
            const float* gradients, float* moments);

}  // namespace depute
