// A mixed-radix Stockham FFT, with Bluestein's algorithm for lengths with a large prime factor.
#include "kernels/support/fft.hpp"

#include <cmath>

#include "kernels/support/elementwise.hpp"

namespace depute {
namespace {

constexpr int64_t kLargestRadix = 23;

// std::complex's operator* calls a slow library function to recover infinities, so avoid it.
inline Complex128 times(Complex128 a, Complex128 b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

// Returns the radix of the next pass, or 0 if every prime factor of `size` is too large.
int64_t radix_of(int64_t size) {
  if (size % 4 == 0) return 4;
  for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
    if (size % radix == 0) return radix;
  }
  return 0;
}

bool is_smooth(int64_t size) {
  while (const int64_t radix = radix_of(size)) size /= radix;
  return size == 1;
}

Complex128 root(int64_t k, int64_t n) {
  const double angle = -2 * kPi * k / n;
  return {std::cos(angle), std::sin(angle)};
}

// One pass of Stockham's algorithm, after passes whose radices multiply to `done`.
template <int64_t fixed_radix>
void pass(const Complex128* x, Complex128* y, const Complex128* roots, int64_t size, int64_t done,
          int64_t any_radix) {
  const int64_t radix = fixed_radix ? fixed_radix : any_radix, gap = size / radix;
  for (int64_t p = 0; p < gap; p += done) {
    for (int64_t q = 0; q < done; ++q) {
      const Complex128* in = x + p + q;
      Complex128* out = y + p * radix + q;
      if constexpr (fixed_radix == 4) {
        const Complex128 even = in[0] + in[2 * gap], odd = in[gap] + in[3 * gap];
        const Complex128 a = in[0] - in[2 * gap], b = in[gap] - in[3 * gap];
        const Complex128 turned(b.imag(), -b.real());
        out[0] = even + odd;
        out[done] = times(a + turned, roots[p]);
        out[2 * done] = times(even - odd, roots[2 * p]);
        out[3 * done] = times(a - turned, roots[3 * p]);
      } else if constexpr (fixed_radix == 2) {
        out[0] = in[0] + in[gap];
        out[done] = times(in[0] - in[gap], roots[p]);
      } else {
        // An odd radix. Inputs j and radix - j have conjugate twiddle factors, so they are handled
        // as a pair. So are outputs k and radix - k.
        Complex128 sums[fixed_radix ? fixed_radix : kLargestRadix], total = in[0];
        for (int64_t j = 1; j <= radix / 2; ++j) {
          total += sums[j] = in[j * gap] + in[(radix - j) * gap];
          sums[radix - j] = in[j * gap] - in[(radix - j) * gap];
        }
        out[0] = total;
        for (int64_t k = 1; k <= radix / 2; ++k) {
          Complex128 even = in[0], odd = 0;
          for (int64_t j = 1, turn = 0; j <= radix / 2; ++j) {
            turn += turn + k < radix ? k : k - radix;
            even += sums[j] * roots[turn * gap].real();
            odd += sums[radix - j] * roots[turn * gap].imag();
          }
          const Complex128 turned(-odd.imag(), odd.real());
          out[k * done] = times(even + turned, roots[k * p]);
          out[(radix - k) * done] = times(even - turned, roots[(radix - k) * p]);
        }
      }
    }
  }
}

}  // namespace

Status Fft::plan(Context& ctx, int64_t length) {
  DEPUTE_CHECK(ctx, length >= 1 && length <= INT32_MAX, "cannot transform ", length, " points");
  length_ = size_ = length;
  if (!is_smooth(length)) {
    for (size_ = 1; size_ < 2 * length - 1;) size_ *= 2;
  }
  DEPUTE_TRY(ctx.scratch(size_, roots_));
  // Rotating by 90 degrees is exact, so only the first quarter of the roots needs sin and cos.
  const int64_t computed = size_ % 4 == 0 ? size_ / 4 : size_;
  for (int64_t k = 0; k < computed; ++k) roots_[k] = root(k, size_);
  for (int64_t k = computed; k < size_; ++k) {
    roots_[k] = {roots_[k - computed].imag(), -roots_[k - computed].real()};
  }
  if (size_ == length) return {};

  DEPUTE_TRY(ctx.scratch(length, chirp_));
  DEPUTE_TRY(ctx.scratch(workspace(), filter_));
  std::fill_n(filter_, size_, 0);
  for (int64_t k = 0; k < length; ++k) {
    chirp_[k] = root(k * k % (2 * length), 2 * length);
    filter_[k] = filter_[(size_ - k) % size_] = std::conj(chirp_[k]) / double(size_);
  }
  transform(filter_);
  return {};
}

void Fft::transform(Complex128* data) const {
  Complex128 *x = data, *y = data + size_;
  for (int64_t done = 1; done < size_; std::swap(x, y)) {
    const int64_t radix = radix_of(size_ / done);
    const auto run = radix == 4   ? pass<4>
                     : radix == 2 ? pass<2>
                     : radix == 3 ? pass<3>
                     : radix == 5 ? pass<5>
                                  : pass<0>;
    run(x, y, roots_, size_, done, radix);
    done *= radix;
  }
  if (x != data) std::copy_n(x, size_, data);
}

void Fft::forward(Complex128* data) const {
  if (!chirp_) return transform(data);
  for (int64_t k = 0; k < length_; ++k) data[k] = times(data[k], chirp_[k]);
  std::fill(data + length_, data + size_, 0);
  transform(data);
  // The inverse transform is the forward one between two conjugations.
  for (int64_t k = 0; k < size_; ++k) data[k] = std::conj(times(data[k], filter_[k]));
  transform(data);
  for (int64_t k = 0; k < length_; ++k) data[k] = times(std::conj(data[k]), chirp_[k]);
}

}  // namespace depute
