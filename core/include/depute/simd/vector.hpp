// Portable SIMD vectors for CPU kernels, on the vector extensions of GCC and Clang. The width
// follows the flags of the including file: 64 bytes with AVX-512, 32 with AVX2, and otherwise 16.
//
// A kernel is written once and compiled once for each instruction set. So everything in this folder
// has internal linkage and calls no inline function of the standard library: the linker keeps one
// copy of such a function, and could give the AVX-512 copy to a CPU without AVX-512.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#if defined(__AVX512F__)
#include <immintrin.h>
#endif

#define DEPUTE_INLINE inline __attribute__((always_inline))
#define DEPUTE_UNROLL _Pragma("GCC unroll 16")

// Predefine this macro to choose another width. The compiler splits vectors too wide for the CPU.
#ifndef DEPUTE_VECTOR_BYTES
#if defined(__AVX512F__)
#define DEPUTE_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define DEPUTE_VECTOR_BYTES 32
#else
#define DEPUTE_VECTOR_BYTES 16
#endif
#endif

namespace depute::simd {
namespace {

#if DEPUTE_VECTOR_BYTES == 64 || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

template <class T>
struct VectorOf {
  typedef T Type __attribute__((vector_size(DEPUTE_VECTOR_BYTES)));
  typedef T Unaligned __attribute__((vector_size(DEPUTE_VECTOR_BYTES), aligned(1)));
};
template <class T>
using Vector = typename VectorOf<T>::Type;
template <class T>
constexpr int64_t kLanes = DEPUTE_VECTOR_BYTES / sizeof(T);
template <class T>
constexpr T kInfinity = __builtin_inff();

// Like the x86 instructions, `min` and `max` return `b` if either argument is NaN.
template <class V>
DEPUTE_INLINE V min(V a, V b) {
  return a < b ? a : b;
}
template <class V>
DEPUTE_INLINE V max(V a, V b) {
  return a > b ? a : b;
}

template <class T>
DEPUTE_INLINE Vector<T> splat(T x) {
  return x - Vector<T>{};
}

template <class T>
DEPUTE_INLINE Vector<T> load(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T>::Unaligned*>(from);
}
template <class T>
DEPUTE_INLINE void store(T* to, Vector<T> v) {
  *reinterpret_cast<typename VectorOf<T>::Unaligned*>(to) = v;
}

// Copies fewer elements than a vector holds. It copies in powers of two, because a plain loop would
// be compiled to a call to memcpy.
template <class T>
DEPUTE_INLINE void copy_few(const T* from, T* to, int64_t count) {
  DEPUTE_UNROLL
  for (int64_t run = kLanes<T> / 2; run > 0; run /= 2) {
    if (!(count & run)) continue;
    __builtin_memcpy(to, from, run * sizeof(T));
    from += run, to += run;
  }
}

// A partial load and a partial store, which touch at most `count` elements of memory.
template <class T>
DEPUTE_INLINE Vector<T> load(const T* from, int64_t count, T fill = 0) {
  if (__builtin_expect(count >= kLanes<T>, true)) return load(from);
  T lanes[kLanes<T>];
  store(lanes, splat(fill));
  copy_few(from, lanes, count);
  return load(lanes);
}
template <class T>
DEPUTE_INLINE void store(T* to, Vector<T> v, int64_t count) {
  if (__builtin_expect(count >= kLanes<T>, true)) return store(to, v);
  T lanes[kLanes<T>];
  store(lanes, v);
  copy_few(lanes, to, count);
}

#if defined(__AVX512F__) && DEPUTE_VECTOR_BYTES == 64
DEPUTE_INLINE __mmask16 first_lanes(int64_t count) { return (1u << min<int64_t>(count, 16)) - 1; }
template <>
DEPUTE_INLINE Vector<float> load(const float* from, int64_t count, float fill) {
  return _mm512_mask_loadu_ps(splat(fill), first_lanes(count), from);
}
template <>
DEPUTE_INLINE void store(float* to, Vector<float> v, int64_t count) {
  _mm512_mask_storeu_ps(to, first_lanes(count), v);
}
#endif

// Calls body(i, n) for each vector of a row of `count` elements, with the vector's offset and
// number of lanes. DEPUTE_EACH(i, n) starts such a lambda.
template <class T, class Body>
DEPUTE_INLINE void each_vector(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) body(i, kLanes<T>);
  if (i < count) body(i, count - i);
}
#define DEPUTE_EACH(i, n) [&](int64_t i, int64_t n) __attribute__((always_inline))

// Views both vectors as groups of `Run` lanes, and swaps a's odd groups with b's even groups.
template <size_t Run, class V, size_t... I>
DEPUTE_INLINE void exchange(V& a, V& b, std::index_sequence<I...>) {
  constexpr size_t n = sizeof...(I);
  const V even = __builtin_shufflevector(a, b, (I & Run ? n + I - Run : I)...);
  b = __builtin_shufflevector(a, b, (I & Run ? n + I : I + Run)...);
  a = even;
}

template <class T, size_t Run = kLanes<T> / 2>
DEPUTE_INLINE void transpose(Vector<T> (&rows)[kLanes<T>]) {
  DEPUTE_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) {
    if (!(i & Run)) exchange<Run>(rows[i], rows[i + Run], std::make_index_sequence<kLanes<T>>());
  }
  if constexpr (Run > 1) transpose<T, Run / 2>(rows);
}

// The sum of the lanes, or their maximum if `Largest`.
template <class T, bool Largest = false, size_t Run = kLanes<T> / 2>
DEPUTE_INLINE T reduce(Vector<T> v) {
  Vector<T> other = v;
  exchange<Run>(v, other, std::make_index_sequence<kLanes<T>>());
  v = Largest ? max(v, other) : v + other;
  if constexpr (Run > 1) return reduce<T, Largest, Run / 2>(v);
  return v[0];
}

}  // namespace
}  // namespace depute::simd
