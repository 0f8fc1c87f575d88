// The discrete Fourier transform of any length, in O(n log n) and double precision.
#pragma once

#include "kernels/support/dtype.hpp"

namespace depute {

using Complex128 = std::complex<double>;

class Fft {
 public:
  // Builds the tables, in scratch memory, for transforms of `length` points (at least 1).
  Status plan(Context& ctx, int64_t length);

  // How many elements `forward` needs at `data`.
  int64_t workspace() const { return 2 * size_; }

  // Replaces the first `length` elements with their unscaled transform.
  void forward(Complex128* data) const;

 private:
  void transform(Complex128* data) const;

  // `size_` is the length of the FFT that actually runs. It equals `length_`, unless that has a
  // large prime factor: Bluestein's algorithm then pads to a power of two.
  int64_t length_, size_;
  Complex128 *roots_, *chirp_ = nullptr, *filter_;
};

}  // namespace depute
