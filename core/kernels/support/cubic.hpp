// The filter of bicubic interpolation, which resizing and grid sampling share.
#pragma once

#include <cmath>

namespace depute {

// The weight of a sample at this distance, in cubic convolution with the parameter `a`.
template <class T>
T cubic_weight(T distance, T a) {
  const T x = std::abs(distance);
  if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x >= 2 ? 0 : ((a * x - 5 * a) * x + 8 * a) * x - 4 * a;
}

}  // namespace depute
