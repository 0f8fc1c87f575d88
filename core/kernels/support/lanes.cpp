#include "kernels/support/lanes.hpp"

namespace depute {

Status Reduction::prepare(Context& ctx, const Tensor& in, DimSet dims, bool keepdim, DType dtype,
                          DType loop_type) {
  values = in;
  DEPUTE_TRY(cast_to(ctx, dtype, values));
  DEPUTE_TRY(cast_to(ctx, loop_type, values));
  bool adjacent = true;
  for (int64_t d = 0; d < in.rank; ++d) {
    const int64_t size = in.size(d);
    if (keepdim || !dims.has(d)) result_shape.push_back(dims.has(d) ? 1 : size);
    if (dims.has(d)) {
      adjacent &= size == 1 || lanes.inner == 1;
      lanes.length *= size;
    } else {
      (lanes.length == 1 ? lanes.outer : lanes.inner) *= size;
    }
  }
  if (lanes.length == 1) std::swap(lanes.outer, lanes.inner);
  if (adjacent) return {};

  const View whole(values);
  View moved = whole.origin();
  for (bool reduced : {false, true}) {
    for (int64_t d = 0; d < in.rank; ++d) {
      if (dims.has(d) == reduced) moved.append(whole.sizes[d], whole.strides[d]);
    }
  }
  lanes = {lanes.count(), lanes.length, 1};
  DEPUTE_TRY(scratch_tensor(ctx, loop_type, moved.sizes, values));
  return materialize(ctx, moved, values);
}

}  // namespace depute
