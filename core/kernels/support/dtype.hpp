// The C++ type of each dtype, and ways to choose one at run time.
#pragma once

#include <complex>
#include <cstring>

#include "runtime/kernel.hpp"

namespace depute {

template <class To, class From>
To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

// IEEE binary16, for storage: arithmetic goes through float. Rounds to nearest, ties to even.
struct Half {
  uint16_t bits;

  Half() = default;
  Half(float value) {
    const uint32_t raw = bit_cast<uint32_t>(value), magnitude = raw & 0x7fffffff;
    uint32_t result;
    if (magnitude >= 0x47800000) {
      result = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    } else if (magnitude < 0x38800000) {
      // Adding 0.5 makes the FPU round at the last bit of a subnormal half.
      result = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) - 0x3f000000;
    } else {
      result = (magnitude - 0x38000000 + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    }
    bits = static_cast<uint16_t>(result | ((raw >> 16) & 0x8000));
  }
  operator float() const {
    const uint32_t magnitude = bits & 0x7fff;
    uint32_t result = (magnitude << 13) + (magnitude >= 0x7c00 ? 0x70000000 : 0x38000000);
    if (magnitude < 0x400) result = bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f);
    return bit_cast<float>(result | (uint32_t{bits} & 0x8000) << 16);
  }
};

// bfloat16, which is the upper half of a float. Rounds to nearest, ties to even.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  BFloat16(float value) {
    const uint32_t raw = bit_cast<uint32_t>(value);
    bits =
        static_cast<uint16_t>(value != value ? 0x7fc0 : (raw + 0x7fff + ((raw >> 16) & 1)) >> 16);
  }
  operator float() const { return bit_cast<float>(uint32_t{bits} << 16); }
};

using Complex = std::complex<float>;

inline bool is_floating(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat64 || dtype == DType::kFloat16 ||
         dtype == DType::kBFloat16;
}

// Bool counts as integral.
inline bool is_integral(DType dtype) { return !is_floating(dtype) && dtype != DType::kComplex64; }

// PyTorch's `promote_types`.
DType promote(DType a, DType b);

// Kernels compute only in int64, float32, float64 or complex64, which limits their code size.
inline DType compute_type(DType dtype) {
  if (is_integral(dtype)) return DType::kInt64;
  return dtype == DType::kFloat16 || dtype == DType::kBFloat16 ? DType::kFloat32 : dtype;
}

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>) return DType::kFloat32;
  if constexpr (std::is_same_v<T, double>) return DType::kFloat64;
  if constexpr (std::is_same_v<T, int64_t>) return DType::kInt64;
  if constexpr (std::is_same_v<T, Complex>) return DType::kComplex64;
  return DType::kBool;  // kernels read bools as uint8_t, since a file may hold any byte
}

// Whether kernels are compiled for this compute type. To save code size, a build can be limited to
// certain dtypes, and it then omits the compute types that those do not need.
constexpr bool computes_in(DType type) {
  if (type == DType::kInt64) {
    return has_dtype(DType::kBool) || has_dtype(DType::kUInt8) || has_dtype(DType::kInt8) ||
           has_dtype(DType::kUInt16) || has_dtype(DType::kInt16) || has_dtype(DType::kInt32) ||
           has_dtype(DType::kInt64);
  }
  return type == DType::kFloat32 || has_dtype(type);
}

// Whether this build needs conversions for a dtype: for tensors, promoted operands or scalars.
constexpr bool converts(DType dtype) {
  switch (dtype) {
    case DType::kBool:
    case DType::kUInt8:
    case DType::kInt64:
    case DType::kFloat32:
    case DType::kFloat64:
      return true;
    case DType::kInt16:
      return has_dtype(dtype) || (has_dtype(DType::kInt8) && has_dtype(DType::kUInt8));
    case DType::kInt32:
      return has_dtype(dtype) || has_dtype(DType::kUInt16);
    default:
      return has_dtype(dtype);
  }
}

// The kinds of numbers that an op is defined for.
enum Domain {
  kFloats = 1,
  kIntegers = 2,
  kComplexes = 4,
  kReals = kFloats | kIntegers,
  kInexact = kFloats | kComplexes,
  kNumbers = kReals | kComplexes,
};

// Calls `body`, which returns a Status, with a value of the dtype's compute type.
template <Domain domain, class Body>
Status with_compute_type(Context& ctx, DType dtype, const Body& body) {
  const DType type = compute_type(dtype);
  if constexpr ((domain & kFloats) != 0) {
    if (type == DType::kFloat32) return body(float{});
  }
  if constexpr ((domain & kFloats) != 0 && computes_in(DType::kFloat64)) {
    if (type == DType::kFloat64) return body(double{});
  }
  if constexpr ((domain & kIntegers) != 0 && computes_in(DType::kInt64)) {
    if (type == DType::kInt64) return body(int64_t{});
  }
  if constexpr ((domain & kComplexes) != 0 && computes_in(DType::kComplex64)) {
    if (type == DType::kComplex64) return body(Complex{});
  }
  return ctx.invalid("this op is not defined for ", dtype);
}

// Calls `body` with an unsigned integer as wide as the dtype, for kernels that only move data.
template <class Body>
auto with_width(DType dtype, const Body& body) {
  const size_t width = element_size(dtype);
  if (width == 4) return body(uint32_t{});
  if (width == 8) return body(uint64_t{});
  return width == 2 ? body(uint16_t{}) : body(uint8_t{});
}

// Calls `body` with a value of the dtype's C++ type, as `[&](auto zero) { using T = ...; }`.
// Each use compiles the body twelve times, so keep the body small.
template <class Body>
auto with_type(DType dtype, const Body& body) {
#define DEPUTE_CASE(name, Type)                               \
  case DType::name:                                           \
    if constexpr (converts(DType::name)) return body(Type{}); \
    break
  switch (dtype) {
    DEPUTE_CASE(kFloat32, float);
    DEPUTE_CASE(kInt64, int64_t);
    DEPUTE_CASE(kBool, bool);
    DEPUTE_CASE(kUInt8, uint8_t);
    DEPUTE_CASE(kInt8, int8_t);
    DEPUTE_CASE(kUInt16, uint16_t);
    DEPUTE_CASE(kInt16, int16_t);
    DEPUTE_CASE(kInt32, int32_t);
    DEPUTE_CASE(kFloat16, Half);
    DEPUTE_CASE(kBFloat16, BFloat16);
    DEPUTE_CASE(kFloat64, double);
    DEPUTE_CASE(kComplex64, Complex);
  }
#undef DEPUTE_CASE
  __builtin_trap();  // the loader admits no other dtype
}

// Converts `count` elements as PyTorch's `to` does. The ranges must be identical or disjoint.
void convert(const void* from, DType from_type, void* to, DType to_type, int64_t count);

}  // namespace depute
