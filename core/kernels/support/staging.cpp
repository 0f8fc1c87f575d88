#include "kernels/support/staging.hpp"

#include "kernels/support/view.hpp"

namespace depute {

void* AnyStaging::take(Sizes sizes, size_t item) {
  if (!status_.ok()) return nullptr;
  size_t bytes = item;
  for (int64_t size : sizes) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) {
      status_ = ctx.fail(DEPUTE_OUT_OF_MEMORY, {"cannot allocate a workspace of ", sizes});
      return nullptr;
    }
  }
  char* memory = nullptr;
  status_ = ctx.scratch(bytes, memory);
  return memory;
}

const void* AnyStaging::read_any(const Tensor& in) {
  if (in.type() == compute_) return in.data;
  if (in.type() == DType::kComplex64) status_ = ctx.unsupported("an input is ", in.type());
  void* copy = take(Ints{in.numel()}, element_size(compute_));
  if (status_.ok()) convert_all(ctx, in.data, in.type(), copy, compute_, in.numel(), grain_for(2));
  return copy;
}

void* AnyStaging::write_any(Tensor& out, Sizes sizes) {
  if (status_.ok()) status_ = ctx.resize(out, sizes);
  if (out.type() == compute_) return out.data;
  void* values = take(Ints{out.numel()}, element_size(compute_));
  Pending* pending = scratch_of<Pending>({});
  if (status_.ok()) pending_ = &(*pending = {&out, values, pending_});
  return values;
}

int64_t* AnyStaging::write_indices(Tensor& out, Sizes sizes) {
  if (!status_.ok()) return nullptr;
  status_ = out.type() == DType::kInt64
                ? ctx.resize(out, sizes)
                : ctx.invalid("the indices are ", out.type(), "; they must be int64");
  return out.as<int64_t>();
}

Status AnyStaging::finish() {
  for (const Pending* p = pending_; p && status_.ok(); p = p->next) {
    Tensor& out = *p->out;
    convert_all(ctx, p->values, compute_, out.data, out.type(), out.numel(), grain_for(2));
  }
  return status_;
}

}  // namespace depute
