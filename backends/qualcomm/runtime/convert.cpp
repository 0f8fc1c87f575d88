// The elementwise conversions to and from the HTP, Qualcomm's NPU. Before v79, the HTP's fp16 has
// no infinity or NaN: it treats those bit patterns as ordinary numbers up to 131008.
#include "convert.hpp"

#include <cmath>
#include <cstring>

namespace depute::qualcomm {
namespace {

// ONNX's dtype codes.
enum : uint32_t { kFloat = 1, kUint8, kInt8, kUint16, kInt16, kInt32, kInt64, kBool = 9, kHalf };

constexpr uint16_t kSign = 0x8000, kInfinity = 0x7C00;
// 2^(127 - 15), which converts between the exponent biases of fp32 and fp16.
constexpr float kRebias = 0x1p112f;

template <class To, class From>
To bits_as(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

uint16_t to_half(float value) {
  const uint16_t sign = bits_as<uint32_t>(value) >> 16 & kSign;
  const float size = std::fabs(value);
  if (!(size < 65520)) return sign | kInfinity;
  // Adding 0.5 rounds to a multiple of 2^-24, the spacing of fp16's subnormal numbers.
  if (size < 0x1p-14f) return sign | (bits_as<uint32_t>(size + 0.5f) & 0xFFFF);
  const uint32_t bits = bits_as<uint32_t>(size / kRebias);
  return sign | (bits + 0xFFF + (bits >> 13 & 1)) >> 13;
}

// Maps the HTP's values beyond the range of IEEE fp16 to infinity.
uint16_t ieee(uint16_t half) { return (half & kInfinity) == kInfinity ? half & 0xFC00 : half; }

float to_float(uint16_t half) {
  const uint32_t bits = half & ~kSign;
  float size = bits < 0x400 ? bits * 0x1p-24f : bits_as<float>(bits << 13) * kRebias;
  if (bits >= kInfinity) size = bits == kInfinity ? INFINITY : NAN;
  return half & kSign ? -size : size;
}

// Returns `converted`, but fails if `value` is NaN or at least `end`. Large negative values are
// allowed, because attention masks contain them.
template <class T>
T checked(const Port& port, float value, float end, T converted) {
  if (!(value < end)) {
    fail(DEPUTE_INVALID_ARGUMENT, "the partition's ", port.name, " holds ", value,
         ", but the HTP has no NaN or infinity, and its floats end at 65504");
  }
  return converted;
}

uint16_t check_half(const Port& port, uint16_t x) { return checked(port, to_float(x), 65520, x); }
uint16_t narrow(const Port& port, float x) {
  return check_half(port, checked(port, x, 65520, to_half(x)));
}

float check_float(const Port& port, float x) { return checked(port, x, INFINITY, x); }
float widen(const Port&, uint16_t x) { return to_float(ieee(x)); }
uint16_t to_ieee(const Port&, uint16_t x) { return ieee(x); }

template <class T>
int32_t to_index(const Port& port, T x) {
  if (port.limit ? x < 0 || x >= int64_t{port.limit} : x != static_cast<int32_t>(x)) {
    fail(DEPUTE_INVALID_ARGUMENT, "the index ", x, " is out of range for a size of ", port.limit);
  }
  return static_cast<int32_t>(x);
}

// Quantizes on the CPU, because the HTP rounds one value in twenty differently from PyTorch.
template <class T>
T quantize(const Port& port, float x) {
  const float quantized =
      std::nearbyint(check_float(port, x) * static_cast<float>(1.0 / port.scale));
  return static_cast<T>(std::fmin(std::fmax(quantized + port.zero_point, 0.f), T(~0)));
}

template <class T>
float dequantize(const Port& port, T x) {
  return (static_cast<float>(x) - port.zero_point) * port.scale;
}

template <class T>
T flip_sign(const Port&, T x) {
  return x ^ 1 << (8 * sizeof x - 1);
}

template <class T>
T same(const Port&, T x) {
  return x;
}

template <class To, class From>
From argument_of(To (*)(const Port&, From));

template <auto convert>
void each(const Port& port, const void* from, void* to) {
  const auto* items = static_cast<const decltype(argument_of(convert))*>(from);
  std::transform(items, items + port.count, static_cast<decltype(convert(port, 0))*>(to),
                 [&](auto x) { return convert(port, x); });
}

constexpr Conversion kConversions[] = {
    {DEPUTE_FLOAT32, kHalf, each<narrow>, each<widen>},
    {DEPUTE_FLOAT16, kHalf, each<check_half>, each<to_ieee>},
    {DEPUTE_FLOAT32, kFloat, each<check_float>, each<same<float>>},
    {DEPUTE_FLOAT32, kUint8, each<quantize<uint8_t>>, each<dequantize<uint8_t>>},
    {DEPUTE_FLOAT32, kUint16, each<quantize<uint16_t>>, each<dequantize<uint16_t>>},
    {DEPUTE_INT64, kInt32, each<to_index<int64_t>>, nullptr},
    {DEPUTE_INT32, kInt32, each<to_index<int32_t>>, each<same<int32_t>>},
    {DEPUTE_INT64, kInt64, each<same<int64_t>>, each<same<int64_t>>},
    {DEPUTE_INT8, kUint8, each<flip_sign<uint8_t>>, each<flip_sign<uint8_t>>},
    {DEPUTE_INT16, kUint16, each<flip_sign<uint16_t>>, each<flip_sign<uint16_t>>},
    {DEPUTE_BOOL, kBool, each<same<uint8_t>>, each<same<uint8_t>>},
    {DEPUTE_INT8, kInt8, each<same<uint8_t>>, each<same<uint8_t>>},
    {DEPUTE_UINT8, kUint8, each<same<uint8_t>>, each<same<uint8_t>>},
    {DEPUTE_INT16, kInt16, each<same<uint16_t>>, each<same<uint16_t>>},
    {DEPUTE_UINT16, kUint16, each<same<uint16_t>>, each<same<uint16_t>>},
};

}  // namespace

size_t item_size(uint32_t onnx_dtype) {
  constexpr uint8_t kSizes[] = {0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2};
  return onnx_dtype < sizeof kSizes ? kSizes[onnx_dtype] : 0;
}

const Conversion& conversion_for(const depute_value& argument, const Port& port, bool is_output) {
  if (argument.kind == DEPUTE_TENSOR) {
    const depute_tensor& tensor = *argument.as.tensor;
    size_t count = 1;
    for (int32_t dim = 0; dim < tensor.rank; ++dim) count *= tensor.sizes[dim];
    for (const Conversion& found : kConversions) {
      const bool fits = found.host == tensor.dtype && found.device == port.dtype;
      if (fits && count == port.count && (found.to_host || !is_output)) return found;
    }
  }
  fail(DEPUTE_INVALID_FILE, "the Qualcomm blob's ", port.name, " does not match the call");
}

}  // namespace depute::qualcomm
