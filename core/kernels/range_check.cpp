// The check that export puts around a partition whose hardware has no NaN or infinity.
#include <algorithm>
#include <cmath>

#include "kernels/support/dtype.hpp"

namespace depute {
namespace {

template <class T>
Status check_elements(Context& ctx, const Tensor& in, float low, float high, bool by_magnitude,
                      std::string_view message) {
  const auto is_outside = [=](float x) {
    const float judged = by_magnitude ? std::fabs(x) : x;
    return !(judged >= low) | !(judged <= high);
  };
  const T *begin = in.as<T>(), *end = begin + in.numel();
  // With no early exit, the loop vectorizes.
  uint32_t found = 0;
  for (const T* x = begin; x != end; ++x) found |= is_outside(*x);
  if (!found) return {};
  const T* first = std::find_if(begin, end, is_outside);
  return ctx.invalid("element ", first - begin, " of ", in.shape(), " is ",
                     Scalar::of_real(static_cast<float>(*first)), ", but ", message);
}

// Fails unless each element, or each element's magnitude, is from `low` to `high`. NaN never is.
Status check_range(Context& ctx, const Tensor& in, double low, double high, bool by_magnitude,
                   std::string_view message) {
  DEPUTE_CHECK(ctx, in.type() == DType::kFloat32 || in.type() == DType::kFloat16,
               "this op is not defined for ", in.type());
  const auto check = in.type() == DType::kFloat32 ? check_elements<float> : check_elements<Half>;
  return check(ctx, in, static_cast<float>(low), static_cast<float>(high), by_magnitude, message);
}

constexpr Kernel kKernels[] = {kernel<check_range>("depute::check_range")};

}  // namespace

Span<const Kernel> range_check_kernels() { return kKernels; }

}  // namespace depute
