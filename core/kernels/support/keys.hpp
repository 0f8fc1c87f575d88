// Maps a tensor's values to int64 keys that sort in the same order, so that one compiled sort
// serves every dtype.
#pragma once

#include "kernels/support/view.hpp"

namespace depute {

// NaN comes after everything, as it does in PyTorch's sorts.
constexpr int64_t kNanKey = INT64_MAX;

struct Keys {
  const int64_t* items;
  bool floating;

  bool is_nan(int64_t key) const { return floating && key == kNanKey; }

  Status make(Context& ctx, Tensor in, DType dtype) {
    DEPUTE_CHECK(ctx, dtype != DType::kComplex64, "complex numbers have no order");
    DEPUTE_TRY(cast_to(ctx, dtype, in));
    floating = is_floating(dtype);
    DEPUTE_TRY(cast_to(ctx, floating ? compute_type(dtype) : DType::kInt64, in));
    items = in.as<int64_t>();
    if (!floating) return {};
    int64_t* keys;
    const int64_t count = in.numel();
    DEPUTE_TRY(ctx.scratch(count, keys));
    items = keys;
    return with_compute_type<kFloats>(ctx, dtype, [&](auto zero) {
      const auto* values = in.as<decltype(zero)>();
      std::transform(values, values + count, keys, [](double x) {
        const int64_t magnitude = bit_cast<int64_t>(x) & INT64_MAX;
        return x != x ? kNanKey : x < 0 ? -magnitude : magnitude;
      });
      return Status{};
    });
  }
};

}  // namespace depute
