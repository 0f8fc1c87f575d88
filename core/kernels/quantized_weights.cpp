// Embeddings and matmuls that read quantized weights, and dequantize only the rows that they use.
#include "kernels/support/staging.hpp"

namespace depute {
namespace {

// A matrix with a scale, and perhaps a zero point, for each group of columns in each row.
struct Rows {
  const Tensor &weight, &scales, *zeros;
  int bits;

  int64_t width() const { return weight.size(1) * (8 / bits); }
  int64_t groups() const { return scales.rank == 2 ? scales.size(1) : 1; }

  Status check(Context& ctx) const {
    const bool bytes =
        weight.type() == DType::kUInt8 || (bits == 8 && weight.type() == DType::kInt8);
    DEPUTE_CHECK(ctx, bytes && weight.rank == 2, "the weight is ", weight.type(), weight.shape(),
                 "; it must be a matrix of bytes");
    DEPUTE_CHECK(ctx,
                 (scales.rank == 1 || scales.rank == 2) && scales.size(0) == weight.size(0) &&
                     groups() > 0 && width() % groups() == 0 && is_floating(scales.type()) &&
                     (!zeros || zeros->shape() == scales.shape()),
                 "the scales, ", scales.type(), scales.shape(), ", or the zero points do not fit ",
                 weight.size(0), " rows of ", width());
    return {};
  }

  static float item(const Tensor& tensor, int64_t index) {
    float value;
    convert(tensor.as<char>() + index * element_size(tensor.type()), tensor.type(), &value,
            DType::kFloat32, 1);
    return value;
  }

  void read(int64_t row, float* out) const {
    const uint8_t* bytes = weight.as<uint8_t>() + row * weight.size(1);
    const int64_t count = width(), length = count / groups();
    if (bits == 8) convert(bytes, weight.type(), out, DType::kFloat32, count);
    // 4-bit values are packed high nibble first, and 2-bit values from the low bits up.
    for (int64_t i = 0; bits == 4 && i < count; ++i)
      out[i] = (bytes[i / 2] >> (~i & 1) * 4 & 15) - 8;
    for (int64_t i = 0; bits == 2 && i < count; ++i) out[i] = (bytes[i / 4] >> (i & 3) * 2 & 3) - 2;
    for (int64_t g = row * groups(); g < (row + 1) * groups(); ++g, out += length) {
      const float scale = item(scales, g), zero = zeros ? item(*zeros, g) : 0;
      for (int64_t i = 0; i < length; ++i) out[i] = (out[i] - zero) * scale;
    }
  }
};

template <int Bits>
Status embedding(Context& ctx, const Tensor& weight, const Tensor& scales, const Tensor* zeros,
                 Ignored, Ignored, const Tensor& indices, Tensor& out) {
  const Rows rows{weight, scales, zeros, Bits};
  DEPUTE_TRY(rows.check(ctx));
  DEPUTE_CHECK(ctx, is_integral(indices.type()), "the indices are ", indices.type());
  Staging<int64_t> integers(ctx);
  const int64_t *index = integers.read(indices), count = indices.numel();
  DEPUTE_TRY(integers.status());
  for (int64_t i = 0; i < count; ++i) {
    DEPUTE_CHECK(ctx, index[i] >= 0 && index[i] < weight.size(0), "the index ", index[i],
                 " is out of range for ", weight.size(0), " embeddings");
  }
  Ints sizes = indices.shape();
  sizes.push_back(rows.width());
  return staged<float>(ctx, [&](Staging<float>& io) -> Status {
    float* y = io.write(out, sizes);
    DEPUTE_TRY(io.status());
    ctx.parallel_for(count, grain_for(rows.width()), [&](int64_t begin, int64_t end, size_t) {
      for (int64_t i = begin; i < end; ++i) rows.read(index[i], y + i * rows.width());
    });
    return {};
  });
}

template <int Bits>
Status embedding_as(Context& ctx, const Tensor& weight, const Tensor& scales, const Tensor* zeros,
                    Ignored, Ignored, const Tensor& indices, Ignored /*dtype*/, Tensor& out) {
  return embedding<Bits>(ctx, weight, scales, zeros, {}, {}, indices, out);
}

// Computes in @ weight, or in @ weight.T if `Transposed`.
template <bool Transposed>
Status mixed_matmul(Context& ctx, const Tensor& in, const Tensor& weight, const Tensor& scales,
                    const Tensor* zeros, Tensor& out) {
  const Rows rows{weight, scales, zeros, 8};
  DEPUTE_TRY(rows.check(ctx));
  DEPUTE_CHECK(ctx, in.rank == 2 && in.size(1) == weight.size(Transposed), "cannot multiply ",
               in.shape(), " by the weight ", weight.shape());
  const int64_t m = in.size(0), k = in.size(1), n = weight.size(!Transposed);
  return staged<float>(ctx, [&](Staging<float>& io) -> Status {
    const float* x = io.read(in);
    float *y = io.write(out, Ints{m, n}), *w = io.scratch({rows.width()});
    DEPUTE_TRY(io.status());
    std::fill_n(y, m * n, 0.f);
    for (int64_t row = 0; row < weight.size(0) && m && n && k; ++row) {
      rows.read(row, w);
      for (int64_t i = 0; i < m; ++i) {
        for (int64_t j = 0; j < rows.width(); ++j) {
          y[i * n + (Transposed ? row : j)] += x[i * k + (Transposed ? j : row)] * w[j];
        }
      }
    }
    return {};
  });
}

Status mixed_linear(Context& ctx, const Tensor& in, const Tensor& weight, const Tensor& scales,
                    const Tensor* zeros, Ignored /*dtype*/, Tensor& out) {
  return mixed_matmul<true>(ctx, in, weight, scales, zeros, out);
}

constexpr Kernel kKernels[] = {
    kernel<embedding<8>>("quantized_decomposed::embedding_byte.out"),
    kernel<embedding<4>>("quantized_decomposed::embedding_4bit.out"),
    kernel<embedding<2>>("quantized_decomposed::embedding_2bit.out"),
    kernel<embedding_as<8>>("quantized_decomposed::embedding_byte.dtype_out"),
    kernel<embedding_as<4>>("quantized_decomposed::embedding_4bit.dtype_out"),
    kernel<embedding_as<2>>("quantized_decomposed::embedding_2bit.dtype_out"),
    kernel<mixed_matmul<false>>("quantized_decomposed::mixed_mm.out"),
    kernel<mixed_linear>("quantized_decomposed::mixed_linear.out"),
};

}  // namespace

Span<const Kernel> quantized_weights_kernels() { return kKernels; }

}  // namespace depute
