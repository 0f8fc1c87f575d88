// Lets a kernel be written for one element type T. An input of another dtype is converted to a
// temporary array of T, and an output of another dtype is converted from one at the end.
//
//   return in_floating(ctx, in.type(), [&](auto& io) -> Status {
//     const auto* x = io.read(in);
//     auto* y = io.write(out, in.shape());
//     DEPUTE_TRY(io.status());
//     ...
#pragma once

#include "kernels/support/dims.hpp"
#include "kernels/support/dtype.hpp"

namespace depute {

// Hands out a kernel's buffers, and remembers the first failure. So request all the buffers, and
// then check `status` once before using any.
class AnyStaging {
 public:
  AnyStaging(Context& context, DType compute) : ctx(context), compute_(compute) {}
  Status status() const { return status_; }

  // Allocates scratch memory for an array of these sizes.
  template <class U>
  U* scratch_of(std::initializer_list<int64_t> sizes) {
    return static_cast<U*>(take({sizes.begin(), sizes.size()}, sizeof(U)));
  }
  // Resizes an output of indices, which must be int64, and returns its data.
  int64_t* write_indices(Tensor& out, Sizes sizes);
  // Converts the outputs from the compute type to their own dtypes.
  Status finish();

  Context& ctx;

 protected:
  const void* read_any(const Tensor& in);
  void* write_any(Tensor& out, Sizes sizes);

 private:
  void* take(Sizes sizes, size_t item);

  struct Pending {
    Tensor* out;
    const void* values;
    Pending* next;
  };
  DType compute_;
  Status status_;
  Pending* pending_ = nullptr;
};

template <class T>
class Staging : public AnyStaging {
 public:
  explicit Staging(Context& context) : AnyStaging(context, dtype_of<T>()) {}
  const T* read(const Tensor& in) { return static_cast<const T*>(read_any(in)); }
  const T* read(const Tensor* in) { return in ? read(*in) : nullptr; }
  T* write(Tensor& out, Sizes sizes) { return static_cast<T*>(write_any(out, sizes)); }
  T* scratch(std::initializer_list<int64_t> sizes) { return scratch_of<T>(sizes); }
  int64_t threads() const { return ctx.threads(); }
};

template <class T, class Body>
Status staged(Context& ctx, const Body& body) {
  Staging<T> io(ctx);
  DEPUTE_TRY(body(io));
  return io.finish();
}

// Calls `body` with a Staging of double for float64, and of float for the other floating dtypes.
template <class Body>
Status in_floating(Context& ctx, DType dtype, const Body& body) {
  DEPUTE_CHECK(ctx, is_floating(dtype), "the dtype is ", dtype, "; it must be a real floating one");
  if constexpr (computes_in(DType::kFloat64)) {
    if (dtype == DType::kFloat64) return staged<double>(ctx, body);
  }
  return staged<float>(ctx, body);
}

// Like `in_floating`, but also accepts integer dtypes, which are computed in int64_t. Truncating
// the result gives the same bits as computing in the narrower dtype.
template <class Body>
Status in_numeric(Context& ctx, DType dtype, const Body& body) {
  if constexpr (computes_in(DType::kInt64)) {
    if (is_integral(dtype)) return staged<int64_t>(ctx, body);
  }
  return in_floating(ctx, dtype, body);
}

inline int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0); }
inline int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

}  // namespace depute
