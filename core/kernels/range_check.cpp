// Ops that check at run time that values are in range. Export inserts them around a partition that
// a backend computes in fp16.
#include <algorithm>
#include <cmath>

#include "kernels/support/dtype.hpp"

namespace depute {
namespace {

constexpr float kLargestHalf = 65504;

struct Element {
  // Negative if no element was found.
  int64_t index = -1;
  float value = 0;
};

template <class T, class Test>
Element find_first(const T* begin, const T* end, Test test) {
  // With no early exit, the loop vectorizes.
  uint32_t found = 0;
  for (const T* x = begin; x != end; ++x) found |= test(*x);
  if (!found) return {};
  const T* first = std::find_if(begin, end, test);
  return {first - begin, static_cast<float>(*first)};
}

// `in` is in fp32 or fp16.
template <class Test>
Element find_first(const Tensor& in, Test test) {
  if (in.type() == DType::kFloat16)
    return find_first(in.as<Half>(), in.as<Half>() + in.numel(), test);
  return find_first(in.as<float>(), in.as<float>() + in.numel(), test);
}

Status check_type(Context& ctx, const Tensor& in) {
  DEPUTE_CHECK(ctx, in.type() == DType::kFloat32 || in.type() == DType::kFloat16,
               "this op is not defined for ", in.type());
  return {};
}

Status refuse(Context& ctx, const Tensor& in, Element wrong, std::string_view joint,
              std::string_view message) {
  if (wrong.index < 0) return {};
  return ctx.invalid("element ", wrong.index, " of ", in.shape(), " is ",
                     Scalar::of_real(wrong.value), joint, message);
}

// Fails unless each element, or with `by_magnitude` its magnitude, is in [low, high]. NaN fails.
Status check_range(Context& ctx, const Tensor& in, double low, double high, bool by_magnitude,
                   std::string_view message) {
  DEPUTE_TRY(check_type(ctx, in));
  const auto is_outside = [=, low = float(low), high = float(high)](float x) {
    const float judged = by_magnitude ? std::fabs(x) : x;
    return !(judged >= low) | !(judged <= high);
  };
  return refuse(ctx, in, find_first(in, is_outside), ", but ", message);
}

// Fails if a finite element is below `low`, or too large for fp16.
Status check_fits_fp16(Context& ctx, const Tensor& in, double low, std::string_view message) {
  DEPUTE_TRY(check_type(ctx, in));
  const auto is_lost = [low = float(low)](float x) {
    return ((x < low) | (x > kLargestHalf)) & (std::fabs(x) < INFINITY);
  };
  return refuse(ctx, in, find_first(in, is_lost), ", but ", message);
}

// Fails if `result` holds an infinity or a NaN although every element of `sources`, the tensors it
// was computed from, is within fp16's finite range.
Status check_no_overflow(Context& ctx, const Tensor& result, List<In> sources,
                         std::string_view message) {
  DEPUTE_TRY(check_type(ctx, result));
  const Element wrong = find_first(result, [](float x) { return !(std::fabs(x) < INFINITY); });
  if (wrong.index < 0) return {};
  const auto is_too_large = [](float x) { return !(std::fabs(x) <= kLargestHalf); };
  for (const Tensor& source : sources) {
    DEPUTE_TRY(check_type(ctx, source));
    if (find_first(source, is_too_large).index >= 0) return {};
  }
  return refuse(ctx, result, wrong, ", because ", message);
}

constexpr Kernel kKernels[] = {kernel<check_range>("depute::check_range"),
                               kernel<check_fits_fp16>("depute::check_fits_fp16"),
                               kernel<check_no_overflow>("depute::check_no_overflow")};

}  // namespace

Span<const Kernel> range_check_kernels() { return kKernels; }

}  // namespace depute
