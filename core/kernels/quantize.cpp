// Quantize, dequantize and choose_qparams. Each op rounds in the same order and the same dtypes as
// PyTorch's, so that the integers match exactly.
#include <cmath>

#include "kernels/support/staging.hpp"

namespace depute {
namespace {

constexpr int64_t kChunk = 512;

// Divides a tensor into blocks, each of which has one scale and one zero point.
class Blocks {
 public:
  Status init(Context& ctx, Sizes shape, Sizes block) {
    DEPUTE_CHECK(ctx, shape.size() == block.size(), "blocks of ", block, " do not fit ", shape);
    shape_ = shape, block_ = block;
    bool whole = true;
    for (size_t d = shape.size(); d-- > 0;) {
      const bool all = block[d] == shape[d];
      DEPUTE_CHECK(ctx, all || (block[d] > 0 && shape[d] % block[d] == 0), "blocks of ", block,
                   " do not fit ", shape);
      count_ *= all ? 1 : shape[d] / block[d];
      if (whole) run_ *= block[d];
      whole &= all;
    }
    return {};
  }
  int64_t count() const { return count_; }

  // Calls body(offset, length, block) on short runs of elements that lie in one block.
  template <class Body>
  void each(int64_t begin, int64_t end, const Body& body) const {
    while (begin < end) {
      int64_t index = 0, stride = 1, rest = begin;
      for (size_t d = shape_.size(); d-- > 0; rest /= shape_[d]) {
        index += rest % shape_[d] / block_[d] * stride;
        stride *= shape_[d] / block_[d];
      }
      const int64_t length = std::min({run_ - begin % run_, end - begin, kChunk});
      body(begin, length, index);
      begin += length;
    }
  }

 private:
  Ints shape_, block_;
  int64_t count_ = 1, run_ = 1;
};

template <class T>
T rounded_to(DType dtype, T x) {
  if (dtype == DType::kFloat16) return Half(static_cast<float>(x));
  if (dtype == DType::kBFloat16) return BFloat16(static_cast<float>(x));
  return dtype == DType::kFloat32 ? static_cast<float>(x) : x;
}

template <class T>
void round_all(DType dtype, T* x, int64_t count) {
  if (dtype == dtype_of<T>()) return;
  for (int64_t i = 0; i < count; ++i) x[i] = rounded_to(dtype, x[i]);
}

// Rounds to the nearest integer, ties to even. Unlike nearbyint, this vectorizes on any CPU.
template <class T>
T nearest(T x) {
  constexpr T kWhole = 1 / std::numeric_limits<T>::epsilon();
  const T size = std::abs(x);
  return size < kWhole ? std::copysign((size + kWhole) - kWhole, x) : x;
}

struct Parameters {
  Blocks blocks;
  const double *scales = nullptr, *zeros = nullptr;
  // The dtype to which a value is rounded after it is scaled.
  DType scaled_type = DType::kFloat32;

  double zero(int64_t block) const { return zeros ? zeros[block] : 0; }
  Status read(Context& ctx, const Tensor& in, Sizes block, const Tensor& scale,
              const Tensor* zero) {
    DEPUTE_TRY(blocks.init(ctx, in.shape(), block));
    DEPUTE_CHECK(ctx, is_floating(scale.type()), "the scales are ", scale.type(), ", not floats");
    DEPUTE_CHECK(ctx, scale.numel() == blocks.count() && (!zero || zero->numel() == scale.numel()),
                 "the sizes ", in.shape(), " in blocks of ", block, " need ", blocks.count(),
                 " scales and zero points, but got ", scale.numel(), " and ",
                 zero ? zero->numel() : 0);
    Staging<double> io(ctx);
    scales = io.read(scale), zeros = io.read(zero);
    return io.status();
  }
};

// Copies `in` to `out` in runs, each of which apply(values, count, block) transforms in place.
template <class Apply>
Status transform(Context& ctx, const Tensor& in, const Parameters& p, Tensor& out,
                 const Apply& apply) {
  DEPUTE_TRY(ctx.resize(out, in.shape()));
  return with_compute_type<kFloats>(ctx, p.scaled_type, [&](auto zero) {
    using T = decltype(zero);
    ctx.parallel_for(in.numel(), 32768, [&](int64_t begin, int64_t end, size_t) {
      p.blocks.each(begin, end, [&](int64_t at, int64_t count, int64_t block) {
        T x[kChunk];
        convert(in.as<char>() + at * element_size(in.type()), in.type(), x, dtype_of<T>(), count);
        apply(x, count, block);
        convert(x, dtype_of<T>(), out.as<char>() + at * element_size(out.type()), out.type(),
                count);
      });
    });
    return Status{};
  });
}

struct Rounding {
  double low, high;
  // The dtype to which 1 / scale is rounded.
  DType inverse = DType::kFloat64;
  // Whether the zero point is added before rounding or after. The order changes how ties round.
  bool shifts_first = false;
};

template <class T>
void quantize_run(T* x, int64_t count, double scale, T zero, DType scaled_type, Rounding r) {
  const T inverse = rounded_to(r.inverse, 1 / scale), low = r.low, high = r.high;
  const T before = r.shifts_first ? zero : 0, after = zero - before;
  for (int64_t i = 0; i < count; ++i) x[i] *= inverse;
  round_all(scaled_type, x, count);
  for (int64_t i = 0; i < count && before != 0; ++i) x[i] = rounded_to(scaled_type, x[i] + before);
  for (int64_t i = 0; i < count; ++i) x[i] = nearest(x[i]) + after;
  round_all(scaled_type, x, count);
  for (int64_t i = 0; i < count; ++i) {
    x[i] = x[i] != x[i] ? 0 : x[i] < low ? low : x[i] > high ? high : x[i];
  }
}

Status quantize(Context& ctx, const Tensor& in, const Parameters& p, Rounding r, Tensor& out) {
  DEPUTE_CHECK(ctx, is_floating(in.type()) && is_integral(out.type()), "cannot quantize ",
               in.type(), " to ", out.type());
  return transform(ctx, in, p, out, [&](auto* x, int64_t count, int64_t block) {
    using T = std::remove_pointer_t<decltype(x)>;
    quantize_run<T>(x, count, p.scales[block], p.zero(block), p.scaled_type, r);
  });
}

// `difference` is the dtype in which the zero point is subtracted.
Status dequantize(Context& ctx, const Tensor& in, const Parameters& p, DType difference,
                  Tensor& out) {
  DEPUTE_CHECK(ctx, is_integral(in.type()) && is_floating(out.type()), "cannot dequantize ",
               in.type(), " to ", out.type());
  return transform(ctx, in, p, out, [&](auto* x, int64_t count, int64_t block) {
    using T = std::remove_pointer_t<decltype(x)>;
    const T scale = p.scales[block], zero = p.zero(block);
    round_all(difference, x, count);
    for (int64_t i = 0; i < count; ++i) x[i] -= zero;
    round_all(difference, x, count);
    for (int64_t i = 0; i < count; ++i) x[i] *= scale;
    round_all(p.scaled_type, x, count);
  });
}

Status quantize_tensor(Context& ctx, const Tensor& in, double scale, double zero, double low,
                       double high, Ignored, Tensor& out) {
  Parameters p{{}, &scale, &zero};
  DEPUTE_TRY(p.blocks.init(ctx, in.shape(), in.shape()));
  return quantize(ctx, in, p, {low, high}, out);
}

Status dequantize_tensor(Context& ctx, const Tensor& in, double scale, double zero, Ignored,
                         Ignored, Ignored, Ignored, Tensor& out) {
  Parameters p{{}, &scale, &zero, compute_type(out.type())};
  DEPUTE_TRY(p.blocks.init(ctx, in.shape(), in.shape()));
  return dequantize(ctx, in, p, out.type(), out);
}

Status quantize_by_tensors(Context& ctx, const Tensor& in, const Tensor& scale, const Tensor& zero,
                           double low, double high, Ignored, Tensor& out) {
  Parameters p;
  DEPUTE_TRY(p.read(ctx, in, in.shape(), scale, &zero));
  return quantize(ctx, in, p, {low, high}, out);
}

Status dequantize_by_tensors(Context& ctx, const Tensor& in, const Tensor& scale,
                             const Tensor& zero, Ignored, Ignored, Ignored, Ignored, Tensor& out) {
  Parameters p;
  DEPUTE_TRY(p.read(ctx, in, in.shape(), scale, &zero));
  return dequantize_tensor(ctx, in, p.scales[0], p.zeros[0], {}, {}, {}, {}, out);
}

Status quantize_blocks(Context& ctx, const Tensor& in, DType read_as, Sizes block,
                       const Tensor& scales, const Tensor* zeros, Rounding r, Tensor& out) {
  Parameters p;
  DEPUTE_TRY(p.read(ctx, in, block, scales, zeros));
  p.scaled_type = promote(read_as, r.inverse = scales.type());
  return quantize(ctx, in, p, r, out);
}

Status dequantize_blocks(Context& ctx, const Tensor& in, Sizes block, const Tensor& scales,
                         const Tensor* zeros, Tensor& out) {
  Parameters p;
  DEPUTE_TRY(p.read(ctx, in, block, scales, zeros));
  p.scaled_type = zeros ? promote(scales.type(), zeros->type()) : scales.type();
  return dequantize(ctx, in, p, p.scaled_type, out);
}

Status channel(Context& ctx, const Tensor& in, int64_t axis, Ints& block) {
  DEPUTE_CHECK(ctx, axis >= -in.rank && axis < in.rank, "the sizes ", in.shape(), " have no axis ",
               axis);
  block = in.shape();
  block[axis < 0 ? axis + in.rank : axis] = 1;
  return {};
}

// The block sizes for groups of `length` elements along the last dim. The default is whole rows.
Ints along_rows(const Tensor& in, int64_t length = INT64_MAX) {
  Ints block;
  for (int d = 0; d < in.rank; ++d) {
    block.push_back(d + 1 < in.rank ? 1 : std::min(length, in.size(d)));
  }
  return block;
}

Status quantize_channels(Context& ctx, const Tensor& in, const Tensor& scales, const Tensor& zeros,
                         int64_t axis, double low, double high, Ignored, Tensor& out) {
  Ints block;
  DEPUTE_TRY(channel(ctx, in, axis, block));
  return quantize_blocks(ctx, in, DType::kFloat32, block, scales, &zeros, {low, high}, out);
}

Status dequantize_channels(Context& ctx, const Tensor& in, const Tensor& scales,
                           const Tensor* zeros, int64_t axis, Ignored, Ignored, Ignored, Ignored,
                           Tensor& out) {
  Ints block;
  DEPUTE_TRY(channel(ctx, in, axis, block));
  return dequantize_blocks(ctx, in, block, scales, zeros, out);
}

Status quantize_groups(Context& ctx, const Tensor& in, const Tensor& scales, const Tensor& zeros,
                       double low, double high, Ignored, int64_t length, Tensor& out) {
  const Rounding r{low, high, {}, true};
  return quantize_blocks(ctx, in, in.type(), along_rows(in, length), scales, &zeros, r, out);
}

Status dequantize_groups(Context& ctx, const Tensor& in, const Tensor& scales, const Tensor* zeros,
                         Ignored, Ignored, Ignored, int64_t length, Ignored, Tensor& out) {
  return dequantize_blocks(ctx, in, along_rows(in, length), scales, zeros, out);
}

Status quantize_tokens(Context& ctx, const Tensor& in, const Tensor& scales, const Tensor& zeros,
                       double low, double high, Ignored, Tensor& out) {
  return quantize_groups(ctx, in, scales, zeros, low, high, {}, INT64_MAX, out);
}

Status dequantize_tokens(Context& ctx, const Tensor& in, const Tensor& scales, const Tensor& zeros,
                         Ignored, Ignored, Ignored, Ignored, Tensor& out) {
  return dequantize_blocks(ctx, in, along_rows(in), scales, &zeros, out);
}

using Bound = std::optional<double>;

Rounding range_of(DType dtype, Bound low, Bound high) {
  const double span = std::ldexp(1.0, 8 * element_size(dtype));
  const double least = dtype == DType::kUInt8 || dtype == DType::kUInt16 ? 0 : -span / 2;
  return {low.value_or(least), high.value_or(least + span - 1)};
}

Status quantize_affine(Context& ctx, const Tensor& in, const Ints& block, const Tensor& scales,
                       const Tensor* zeros, DType dtype, Bound low, Bound high, Tensor& out) {
  return quantize_blocks(ctx, in, in.type(), block, scales, zeros, range_of(dtype, low, high), out);
}

Status dequantize_affine(Context& ctx, const Tensor& in, const Ints& block, const Tensor& scales,
                         const Tensor* zeros, Ignored, Ignored, Ignored, Ignored, Tensor& out) {
  Parameters p;
  DEPUTE_TRY(p.read(ctx, in, block, scales, zeros));
  p.scaled_type = promote(out.type(), scales.type());
  return dequantize(ctx, in, p, out.type(), out);
}

enum class Mapping { kAffine, kNudged, kSymmetric, kUnclipped };

// Finds each block's scale and zero point, from the range of its values extended to include 0.
Status choose(Context& ctx, const Tensor& in, Sizes block, Sizes sizes, Mapping mapping, Rounding r,
              float eps, Tensor& scale_out, Tensor& zero_out) {
  Blocks blocks;
  DEPUTE_TRY(blocks.init(ctx, in.shape(), block));
  DEPUTE_CHECK(ctx, is_floating(in.type()), "cannot quantize ", in.type());
  DEPUTE_CHECK(ctx, product(sizes) == blocks.count(), "the sizes ", in.shape(), " are empty");
  return staged<float>(ctx, [&](Staging<float>& io) -> Status {
    const float* x = io.read(in);
    float *scales = io.write(scale_out, sizes), *zeros = io.write(zero_out, sizes);
    float *lows = io.scratch({blocks.count()}), *highs = io.scratch({blocks.count()});
    DEPUTE_TRY(io.status());
    std::fill_n(lows, blocks.count(), 0.f);
    std::fill_n(highs, blocks.count(), 0.f);
    blocks.each(0, in.numel(), [&](int64_t at, int64_t count, int64_t b) {
      float low = lows[b], high = highs[b];
      for (const float* v = x + at; v < x + at + count; ++v) {
        low = *v < low || *v != *v ? *v : low;
        high = *v > high ? *v : high;
      }
      lows[b] = low, highs[b] = high;
    });
    const auto narrow = [&](float value) { return rounded_to(in.type(), value); };
    const float least = r.low, most = r.high, steps = r.high - r.low;
    for (int64_t b = 0; b < blocks.count(); ++b) {
      const float low = lows[b], high = highs[b];
      float scale = narrow(high - low) / steps, zero = std::trunc((r.low + r.high + 1) / 2);
      if (mapping == Mapping::kSymmetric) scale = std::max(-low, high) / (steps / 2);
      if (mapping == Mapping::kUnclipped) scale = std::max(low / least, high / most);
      scales[b] = scale = std::max(narrow(scale), narrow(eps));
      const float below = narrow(low / scale), above = narrow(high / scale);
      if (mapping == Mapping::kAffine) zero = narrow(least - nearest(below));
      if (mapping == Mapping::kNudged) {
        const bool from_low = narrow(least + below) + narrow(most + above) > 0;
        zero = nearest(narrow(from_low ? least - below : most - above));
      }
      zeros[b] = zero != zero ? 0 : std::min(std::max(zero, least), most);
    }
    return {};
  });
}

Status choose_for_tensor(Context& ctx, const Tensor& in, double low, double high, double eps,
                         Ignored, Tensor& scale, Tensor& zero) {
  return choose(ctx, in, in.shape(), Ints{1}, Mapping::kAffine, {low, high}, eps, scale, zero);
}

Status choose_for_tokens(Context& ctx, const Tensor& in, Ignored, Tensor& scales, Tensor& zeros) {
  Ints sizes = in.shape();
  if (in.rank) sizes[in.rank - 1] = 1;
  return choose(ctx, in, along_rows(in), sizes, Mapping::kNudged, {-128, 127}, 0x1p-23f, scales,
                zeros);
}

Status choose_affine(Context& ctx, const Tensor& in, std::string_view kind, const Ints& block,
                     DType dtype, Bound low, Bound high, Bound eps, Ignored, Ignored, bool keep,
                     Tensor& scales, Tensor& zeros) {
  const Mapping mapping = kind == "ASYMMETRIC"  ? Mapping::kAffine
                          : kind == "SYMMETRIC" ? Mapping::kSymmetric
                                                : Mapping::kUnclipped;
  DEPUTE_CHECK(ctx, mapping != Mapping::kUnclipped || kind == "SYMMETRIC_NO_CLIPPING_ERR",
               "the mapping ", kind, " is unknown");
  DEPUTE_TRY(Blocks().init(ctx, in.shape(), block));
  Ints sizes;
  for (int d = 0; d < in.rank; ++d) {
    const bool whole = block[d] == in.size(d);
    if (keep || !whole || block[d] == 1) sizes.push_back(whole ? 1 : in.size(d) / block[d]);
  }
  const double smallest = in.type() == DType::kFloat16 ? 0x1p-14 : 0x1p-126;
  return choose(ctx, in, block, sizes, mapping, range_of(dtype, low, high), eps.value_or(smallest),
                scales, zeros);
}

Status add(Context& ctx, const Tensor& a, double a_scale, double a_zero, Ignored, Ignored,
           const Tensor& b, double b_scale, double b_zero, Ignored, Ignored, double scale,
           double zero, double low, double high, Tensor& out) {
  DEPUTE_CHECK(ctx, a.shape() == b.shape(), "the sizes ", a.shape(), " and ", b.shape(), " differ");
  return staged<float>(ctx, [&](Staging<float>& io) -> Status {
    const float *x = io.read(a), *y = io.read(b);
    float* sums = io.write(out, a.shape());
    DEPUTE_TRY(io.status());
    for (int64_t i = 0, count = a.numel(); i < count; ++i) {
      sums[i] = (x[i] - float(a_zero)) * float(a_scale) + (y[i] - float(b_zero)) * float(b_scale);
    }
    quantize_run<float>(sums, a.numel(), scale, zero, DType::kFloat32, {low, high});
    return {};
  });
}

constexpr Kernel kKernels[] = {
    kernel<quantize_tensor>("quantized_decomposed::quantize_per_tensor.out"),
    kernel<dequantize_tensor>("quantized_decomposed::dequantize_per_tensor.out"),
    kernel<quantize_by_tensors>("quantized_decomposed::quantize_per_tensor.Tensor_out"),
    kernel<dequantize_by_tensors>("quantized_decomposed::dequantize_per_tensor.Tensor_out"),
    kernel<quantize_channels>("quantized_decomposed::quantize_per_channel.out"),
    kernel<dequantize_channels>("quantized_decomposed::dequantize_per_channel.out"),
    kernel<quantize_groups>("quantized_decomposed::quantize_per_channel_group.out"),
    kernel<dequantize_groups>("quantized_decomposed::dequantize_per_channel_group.out"),
    kernel<quantize_tokens>("quantized_decomposed::quantize_per_token.out"),
    kernel<dequantize_tokens>("quantized_decomposed::dequantize_per_token.out"),
    kernel<choose_for_tensor>("quantized_decomposed::choose_qparams.Tensor_out"),
    kernel<choose_for_tokens>("quantized_decomposed::choose_qparams_per_token_asymmetric.out"),
    kernel<add>("quantized_decomposed::add.out"),
    kernel<quantize_affine>("torchao::quantize_affine.out"),
    kernel<dequantize_affine>("torchao::dequantize_affine.out"),
    kernel<choose_affine>("torchao::choose_qparams_affine.out"),
};

}  // namespace

Span<const Kernel> quantize_kernels() { return kKernels; }

}  // namespace depute
