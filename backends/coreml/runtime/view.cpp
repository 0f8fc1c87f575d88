#include "view.hpp"

#include <cmath>
#include <cstring>
#include <limits>

#include "depute/backend.hpp"

namespace depute::coreml {
namespace {

#if defined(__clang__) || defined(__aarch64__)
using NativeHalf = __fp16;
#else
using NativeHalf = _Float16;
#endif

// Wraps the fp16 type in a struct, because a function can neither take nor return a bare __fp16.
struct Half {
  NativeHalf value;
};

// Calls `action` with a value of the dtype's C++ type.
template <class Action>
void with_type(depute_dtype dtype, Action action) {
  switch (dtype) {
    case DEPUTE_BOOL:
      return action(bool());
    case DEPUTE_UINT8:
      return action(uint8_t());
    case DEPUTE_INT8:
      return action(int8_t());
    case DEPUTE_INT16:
      return action(int16_t());
    case DEPUTE_INT32:
      return action(int32_t());
    case DEPUTE_INT64:
      return action(int64_t());
    case DEPUTE_FLOAT16:
      return action(Half());
    case DEPUTE_FLOAT32:
      return action(float());
    case DEPUTE_FLOAT64:
      return action(double());
  }
  fail(DEPUTE_UNSUPPORTED, "Core ML has no type for the dtype number ", dtype);
}

template <class To, class From>
To convert_element(From x) {
  if constexpr (std::is_same_v<From, Half>) {
    return convert_element<To, float>(x.value);
  } else if constexpr (std::is_same_v<To, Half>) {
    return {static_cast<NativeHalf>(static_cast<float>(x))};
  } else if constexpr (std::is_floating_point_v<To> || std::is_same_v<To, bool>) {
    return static_cast<To>(x);
  } else if constexpr (std::is_floating_point_v<From>) {
    constexpr To kLowest = std::numeric_limits<To>::min(),
                 kHighest = std::numeric_limits<To>::max();
    if (std::isnan(x)) return 0;
    if (x >= static_cast<From>(kHighest)) return kHighest;
    return x <= static_cast<From>(kLowest) ? kLowest : static_cast<To>(x);
  } else {
    if (std::is_same_v<From, int64_t> && static_cast<int64_t>(static_cast<To>(x)) != x) {
      fail(DEPUTE_INVALID_ARGUMENT, "an input holds ", x, "; Core ML's integers have ",
           8 * sizeof(To), " bits");
    }
    return static_cast<To>(x);
  }
}

// Strides are in elements. A blob's bytes may be unaligned, so elements move through memcpy.
using RowConverter = void (*)(const char* from, int64_t from_stride, char* to, int64_t to_stride,
                              int64_t count);

template <class From, class To>
void convert_row(const char* from, int64_t from_stride, char* to, int64_t to_stride,
                 int64_t count) {
  if (std::is_same_v<From, To> && from_stride == 1 && to_stride == 1) {
    std::memcpy(to, from, count * sizeof(To));
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    std::conditional_t<std::is_same_v<From, bool>, uint8_t, From> x;
    std::memcpy(&x, from + i * from_stride * sizeof(x), sizeof(x));
    const To y = convert_element<To>(static_cast<From>(x));
    std::memcpy(to + i * to_stride * sizeof(y), &y, sizeof(y));
  }
}

}  // namespace

View dense_view(void* data, depute_dtype dtype, Shape shape) {
  Shape strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim-- > 1;) strides[dim - 1] = strides[dim] * shape[dim];
  return {data, dtype, std::move(shape), std::move(strides)};
}

size_t element_count(const Shape& shape) {
  size_t count = 1;
  for (int64_t size : shape) count *= size;
  return count;
}

size_t element_size(depute_dtype dtype) {
  size_t size = 0;
  with_type(dtype, [&](auto x) { size = sizeof(x); });
  return size;
}

size_t extent(const View& view) {
  if (element_count(view.shape) == 0) return 0;
  size_t last = 0;
  for (size_t dim = 0; dim < view.shape.size(); ++dim) {
    last += (view.shape[dim] - 1) * view.strides[dim];
  }
  return (last + 1) * element_size(view.dtype);
}

void convert(const View& from, const View& to) {
  RowConverter convert_one_row = nullptr;
  with_type(from.dtype, [&](auto x) {
    using From = decltype(x);
    with_type(to.dtype, [&](auto y) { convert_one_row = convert_row<From, decltype(y)>; });
  });
  const Shape& shape = from.shape;
  if (element_count(shape) == 0) return;

  // A row is the last dim, joined with the dims before it for as long as neither view has a gap.
  size_t outer_rank = shape.empty() ? 0 : shape.size() - 1;
  int64_t length = shape.empty() ? 1 : shape.back();
  const int64_t from_stride = shape.empty() ? 1 : from.strides.back();
  const int64_t to_stride = shape.empty() ? 1 : to.strides.back();
  while (outer_rank > 0 && from.strides[outer_rank - 1] == length * from_stride &&
         to.strides[outer_rank - 1] == length * to_stride) {
    length *= shape[--outer_rank];
  }

  const size_t from_size = element_size(from.dtype), to_size = element_size(to.dtype);
  for (size_t row = 0, rows = element_count(shape) / length; row < rows; ++row) {
    size_t from_offset = 0, to_offset = 0;
    for (size_t dim = outer_rank, rest = row; dim-- > 0; rest /= shape[dim]) {
      from_offset += rest % shape[dim] * from.strides[dim];
      to_offset += rest % shape[dim] * to.strides[dim];
    }
    convert_one_row(static_cast<const char*>(from.data) + from_offset * from_size, from_stride,
                    static_cast<char*>(to.data) + to_offset * to_size, to_stride, length);
  }
}

}  // namespace depute::coreml
