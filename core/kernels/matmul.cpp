// Matrix multiplication: matmul, linear, addmm and their batched and vector forms.
#include "kernels/support/batches.hpp"
#include "kernels/support/gemm.hpp"

namespace depute {
namespace {

// out = alpha * a * b + beta * addend, over broadcast batches.
struct Multiplication {
  const Tensor &a, &b;
  bool transposed = false;  // b's last two dimensions are swapped
  const Tensor* addend = nullptr;
  Scalar beta = Scalar::of_int(1), alpha = Scalar::of_int(1);
};

template <class T>
T number(Scalar scalar) {
  if (!scalar.is_real()) return static_cast<T>(scalar.integer);
  T value;
  convert(&scalar.real, DType::kFloat64, &value, dtype_of<T>(), 1);
  return value;
}

template <class T>
void scale_and_add(Context& ctx, T* c, Sizes sizes, T alpha, const T* addend, Sizes from, T beta) {
  const int64_t width = sizes.empty() ? 1 : sizes.back(), rows = product(leading(sizes, 1));
  const int64_t from_width = from.empty() ? 1 : from.back(), stride = from_width != 1;
  ctx.parallel_for(rows, grain_for(width), [&](int64_t begin, int64_t end, size_t) {
    for (int64_t i = begin; i < end; ++i) {
      T* row = c + i * width;
      for (int64_t j = 0; j < width; ++j) row[j] *= alpha;
      if (!addend) continue;
      const T* source = addend + source_item(i, leading(from, 1), leading(sizes, 1)) * from_width;
      for (int64_t j = 0; j < width; ++j) row[j] += beta * source[j * stride];
    }
  });
}

template <class T>
Status multiply(Staging<T>& io, const Multiplication& m, Tensor& out) {
  Context& ctx = io.ctx;
  const bool by_rows = m.transposed || m.b.rank == 1;
  const int64_t k_size = m.a.size(-1), b_k_size = m.b.size(by_rows ? -1 : -2);
  const int64_t columns = m.b.rank == 1 ? 1 : m.b.size(by_rows ? -2 : -1);
  int64_t rows = m.a.rank == 1 ? 1 : m.a.size(-2);
  DEPUTE_CHECK(ctx, k_size == b_k_size, "cannot multiply ", m.a.shape(), " by ", m.b.shape(),
               m.transposed ? " transposed" : "", "; the inner sizes, ", k_size, " and ", b_k_size,
               ", must be equal");
  const Sizes a_batch = leading(m.a.shape(), 2), b_batch = leading(m.b.shape(), 2);
  const Ints batch = joint_batch(a_batch, b_batch);
  DEPUTE_CHECK(ctx, expands(a_batch, batch) && expands(b_batch, batch), "cannot multiply ",
               m.a.shape(), " by ", m.b.shape(), "; their batches do not broadcast");
  Ints sizes = batch;
  if (m.a.rank > 1) sizes.push_back(rows);
  if (m.b.rank > 1) sizes.push_back(columns);
  DEPUTE_CHECK(ctx, !m.addend || expands(m.addend->shape(), sizes), "cannot add ",
               m.addend->shape(), " to a matmul's result of ", Sizes(sizes));

  T* c = io.write(out, sizes);
  if (!io.status().ok() || out.numel() == 0) return io.status();
  int64_t count = product(batch);
  if (product(b_batch) == 1) rows *= std::exchange(count, 1);
  // As in BLAS, an operand whose factor is zero is not read, so its NaNs do not propagate.
  const T alpha = number<T>(m.alpha), beta = number<T>(m.beta);
  const T *a = io.read(m.a), *b = io.read(m.b), *addend = beta == 0 ? nullptr : io.read(m.addend);
  const Gemm<T> gemm(io, rows, columns, alpha == 0 ? 0 : k_size);
  DEPUTE_TRY(io.status());

  const Sizes from = addend ? m.addend->shape() : Sizes();
  const bool is_bias = alpha == 1 && beta == 1 && !from.empty() && from.back() == columns &&
                       product(from) == columns;
  gemm.run(count, [&](int64_t item) {
    const T* left = a + source_item(item, a_batch, batch) * rows * k_size;
    const T* right = b + source_item(item, b_batch, batch) * k_size * columns;
    GemmOperands<T> operands{
        {left, k_size, 1}, {right, columns, 1}, c + item * rows * columns, columns};
    if (by_rows) operands.b = {right, 1, k_size};
    if (is_bias) operands.column_bias = addend;
    return operands;
  });
  if (!is_bias && (addend || alpha != 1)) scale_and_add(ctx, c, sizes, alpha, addend, from, beta);
  return {};
}

Status run(Context& ctx, const Multiplication& m, Tensor& out) {
  DEPUTE_CHECK(ctx, m.a.rank > 0 && m.b.rank > 0 && m.a.type() == m.b.type(), "cannot multiply ",
               m.a.type(), m.a.shape(), " by ", m.b.type(), m.b.shape(),
               "; they need one dtype and at least one dimension");
  return in_numeric(ctx, m.a.type(), [&](auto& io) { return multiply(io, m, out); });
}

Status matmul(Context& ctx, const Tensor& a, const Tensor& b, Tensor& out) {
  return run(ctx, {a, b}, out);
}

Status linear(Context& ctx, const Tensor& in, const Tensor& weight, const Tensor* bias,
              Tensor& out) {
  DEPUTE_CHECK(ctx, weight.rank <= 2, "the weight is ", weight.shape(), "; it must be a matrix");
  return run(ctx, {in, weight, true, bias}, out);
}

Status addmm(Context& ctx, const Tensor& addend, const Tensor& a, const Tensor& b, Scalar beta,
             Scalar alpha, Tensor& out) {
  return run(ctx, {a, b, false, &addend, beta, alpha}, out);
}

constexpr Kernel kKernels[] = {
    kernel<matmul>("aten::matmul.out"), kernel<matmul>("aten::mm.out"),
    kernel<matmul>("aten::bmm.out"),    kernel<matmul>("aten::mv.out"),
    kernel<matmul>("aten::dot.out"),    kernel<linear>("aten::linear.out"),
    kernel<addmm>("aten::addmm.out"),   kernel<addmm>("aten::baddbmm.out"),
    kernel<addmm>("aten::addmv.out"),
};

}  // namespace

Span<const Kernel> matmul_kernels() { return kKernels; }

}  // namespace depute
