#include "runtime/training/optimizer.hpp"

#include <cfloat>
#include <cmath>

namespace depute {
namespace {

void sgd(const depute_optimizer& o, Span<float> weights, const float* gradients, float* velocity) {
  const float rate = o.learning_rate, decay = o.weight_decay, momentum = o.momentum;
  for (size_t i = 0; i < weights.size(); ++i) {
    float change = gradients[i] + decay * weights[i];
    if (o.momentum != 0) change = velocity[i] = momentum * velocity[i] + change;
    weights[i] -= rate * change;
  }
}

void adam(const depute_optimizer& o, int64_t step, Span<float> weights, const float* gradients,
          float* means, float* squares) {
  const bool decoupled = o.kind == DEPUTE_ADAMW;
  const float decay = decoupled ? 0 : o.weight_decay;
  const float kept = decoupled ? 1 - o.learning_rate * o.weight_decay : 1;
  const float rate = o.learning_rate / (1 - std::pow(o.beta1, step));
  const float correction = std::sqrt(1 - std::pow(o.beta2, step));
  const float fresh1 = 1 - o.beta1, fresh2 = 1 - o.beta2, beta2 = o.beta2, epsilon = o.epsilon;
  for (size_t i = 0; i < weights.size(); ++i) {
    const float gradient = gradients[i] + decay * weights[i];
    const float mean = means[i] += fresh1 * (gradient - means[i]);
    const float square = squares[i] = beta2 * squares[i] + fresh2 * gradient * gradient;
    weights[i] = kept * weights[i] - rate * mean / (std::sqrt(square) / correction + epsilon);
  }
}

}  // namespace

bool all_finite(Span<const float> values) {
  int finite = 1;
  for (const float value : values) finite &= std::fabs(value) <= FLT_MAX;
  return finite;
}

void update(const depute_optimizer& optimizer, int64_t step, Span<float> weights,
            const float* gradients, float* moments) {
  if (optimizer.kind == DEPUTE_SGD) return sgd(optimizer, weights, gradients, moments);
  adam(optimizer, step, weights, gradients, moments, moments + weights.size());
}

}  // namespace depute
