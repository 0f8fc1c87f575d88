// The weight updates of SGD, Adam and AdamW, with their operations in PyTorch's order.
#pragma once

#include "depute/train.h"
#include "runtime/span.hpp"

namespace depute {

// The number of floats of optimizer state for each weight. They start at zero.
inline size_t moment_count(const depute_optimizer& optimizer) {
  return optimizer.kind == DEPUTE_SGD ? optimizer.momentum != 0 : 2;
}

bool all_finite(Span<const float> values);
// Updates `weights` and their `moments` in place. `step` counts the updates, from 1.
void update(const depute_optimizer& optimizer, int64_t step, Span<float> weights,
            const float* gradients, float* moments);

}  // namespace depute
