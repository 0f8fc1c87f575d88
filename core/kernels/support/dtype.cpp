#include "kernels/support/dtype.hpp"

#include <limits>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace depute {
namespace {

template <class To, class From>
To cast(From value) {
  if constexpr (std::is_same_v<From, Half> || std::is_same_v<From, BFloat16>) {
    return cast<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != From{};
  } else if constexpr (std::is_same_v<From, Complex>) {
    return cast<To>(value.real());
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    // An out-of-range conversion is undefined in C++. This gives PyTorch's result on x86-64.
    using Wide =
        std::conditional_t<sizeof(To) == 8 || std::is_same_v<To, uint8_t>, int64_t, int32_t>;
    constexpr Wide lowest = std::numeric_limits<Wide>::min();
    const bool fits = value >= From(lowest) && value < -From(lowest);
    return static_cast<To>(fits ? static_cast<Wide>(value) : lowest);
  } else if constexpr (std::is_arithmetic_v<To>) {
    return static_cast<To>(value);
  } else {
    return To(static_cast<float>(value));
  }
}

#if defined(__x86_64__)
// Converts between float16 and float32, eight at a time. Returns how many elements it converted.
__attribute__((target("avx,f16c"))) int64_t convert_by_f16c(const void* from, void* to, bool widen,
                                                            int64_t count) {
  int64_t i = 0;
  for (; widen && i + 8 <= count; i += 8) {
    const __m128i halves = _mm_loadu_si128(static_cast<const __m128i*>(from) + i / 8);
    _mm256_storeu_ps(static_cast<float*>(to) + i, _mm256_cvtph_ps(halves));
  }
  for (; i + 8 <= count; i += 8) {
    const __m256 floats = _mm256_loadu_ps(static_cast<const float*>(from) + i);
    _mm_storeu_si128(static_cast<__m128i*>(to) + i / 8,
                     _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
  }
  return i;
}
#endif

}  // namespace

DType promote(DType a, DType b) {
  if (a == b || b == DType::kBool) return a;
  if (a == DType::kBool) return b;
  if (a == DType::kComplex64 || b == DType::kComplex64) return DType::kComplex64;
  if (is_floating(a) != is_floating(b)) return is_floating(a) ? a : b;
  if (element_size(a) < element_size(b)) std::swap(a, b);
  if (element_size(a) > element_size(b)) {
    return a == DType::kUInt16 && b == DType::kInt8 ? DType::kInt32 : a;
  }
  if (is_floating(a)) return DType::kFloat32;
  return element_size(a) == 1 ? DType::kInt16 : DType::kInt32;
}

void convert(const void* from, DType from_type, void* to, DType to_type, int64_t count) {
  if (count <= 0) return;
  if (from_type == to_type) {
    if (from != to) std::memmove(to, from, count * element_size(to_type));
    return;
  }
  // Read bools as uint8: one from a file may be any byte, but a C++ bool must be 0 or 1.
  if (from_type == DType::kBool) from_type = DType::kUInt8;
  int64_t done = 0;
#if defined(__x86_64__)
  const bool widen = from_type == DType::kFloat16 && to_type == DType::kFloat32;
  const bool narrow = from_type == DType::kFloat32 && to_type == DType::kFloat16;
  // Test for AVX2, because clang 14 cannot test for F16C. Every processor with AVX2 has F16C.
  if ((widen || narrow) && __builtin_cpu_supports("avx2")) {
    done = convert_by_f16c(from, to, widen, count);
  }
#endif
  with_type(from_type, [&](auto from_zero) {
    with_type(to_type, [&](auto to_zero) {
      using To = decltype(to_zero);
      const auto* source = static_cast<const decltype(from_zero)*>(from);
      for (int64_t i = done; i < count; ++i) static_cast<To*>(to)[i] = cast<To>(source[i]);
    });
  });
}

}  // namespace depute
