// The values that instructions read and write: tensors, scalars, and their dtypes and sizes.
#pragma once

#include <cstdint>

#include "depute/backend.h"
#include "runtime/span.hpp"

namespace depute {

constexpr int kMaxRank = DEPUTE_MAX_RANK;

enum class DType : int32_t {
  kUInt8 = DEPUTE_UINT8,
  kInt8 = DEPUTE_INT8,
  kInt16 = DEPUTE_INT16,
  kInt32 = DEPUTE_INT32,
  kInt64 = DEPUTE_INT64,
  kFloat16 = DEPUTE_FLOAT16,
  kFloat32 = DEPUTE_FLOAT32,
  kFloat64 = DEPUTE_FLOAT64,
  kComplex64 = DEPUTE_COMPLEX64,
  kBool = DEPUTE_BOOL,
  kBFloat16 = DEPUTE_BFLOAT16,
  kUInt16 = DEPUTE_UINT16,
};

// Returns 0 for an unknown dtype.
size_t element_size(DType dtype);
const char* dtype_name(DType dtype);

using Sizes = Span<const int64_t>;

inline bool operator==(Sizes a, Sizes b) {
  if (a.size() != b.size()) return false;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] != b[i]) return false;
  }
  return true;
}
inline bool operator!=(Sizes a, Sizes b) { return !(a == b); }

inline int64_t product(Sizes sizes) {
  int64_t total = 1;
  for (int64_t size : sizes) total *= size;
  return total;
}

// A tensor is always dense and row-major. The loader and the executor convert other dim orders.
struct Tensor : depute_tensor {
  size_t capacity = 0;   // bytes at `data` that may be written; 0 for constants
  bool dynamic = false;  // whether the sizes may change from run to run

  DType type() const { return static_cast<DType>(dtype); }
  Sizes shape() const { return {sizes, static_cast<size_t>(rank)}; }
  int64_t size(int64_t dim) const { return sizes[dim < 0 ? dim + rank : dim]; }
  int64_t numel() const { return product(shape()); }
  size_t nbytes() const { return numel() * element_size(type()); }
  template <class T>
  const T* as() const {
    return static_cast<const T*>(data);
  }
  template <class T>
  T* as() {
    return static_cast<T*>(data);
  }
};

using Value = depute_value;
using Values = Span<Value* const>;

inline Tensor& tensor_of(const Value& value) { return *static_cast<Tensor*>(value.as.tensor); }

// A boolean, integer or floating-point number, like PyTorch's Scalar. `real` holds the value for
// all three kinds, and `integer` only for booleans and integers.
struct Scalar {
  depute_kind kind = DEPUTE_INT;
  int64_t integer = 0;
  double real = 0;

  static Scalar of_int(int64_t x) { return {DEPUTE_INT, x, static_cast<double>(x)}; }
  static Scalar of_bool(bool x) { return {DEPUTE_BOOLEAN, x, x ? 1.0 : 0.0}; }
  static Scalar of_real(double x) { return {DEPUTE_REAL, 0, x}; }
  bool is_real() const { return kind == DEPUTE_REAL; }
};

inline bool is_number(const Value& value) {
  return value.kind == DEPUTE_INT || value.kind == DEPUTE_BOOLEAN || value.kind == DEPUTE_REAL;
}
inline Scalar scalar_of(const Value& number) {
  if (number.kind == DEPUTE_REAL) return Scalar::of_real(number.as.real);
  return {number.kind, number.as.integer, static_cast<double>(number.as.integer)};
}
inline Value value_of(Scalar scalar) {
  Value value{scalar.kind, 0, {scalar.integer}};
  if (scalar.is_real()) value.as.real = scalar.real;
  return value;
}

}  // namespace depute
