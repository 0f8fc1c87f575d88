// Implements each op that a blob can name. A "Numbers:" comment lists an op's integer arguments.
#include "ops.hpp"

#include <unordered_map>

namespace depute::mps {
namespace {

using mx::array;
using Stream = mx::StreamOrDevice;

// Visits each element on the CPU. This waits for the device, unless the tensor is already computed.
template <class Visit>
void for_each_integer(const array& integers, mx::Stream stream, Visit visit) {
  check_blob(mx::issubdtype(integers.dtype(), mx::integer), "integers were expected");
  const bool narrow = integers.dtype() == mx::int32;
  array dense = narrow ? integers : mx::astype(integers, mx::int64, stream);
  if (!dense.is_available() || !dense.flags().row_contiguous) {
    dense = mx::contiguous(dense, false, stream);
    mx::eval({dense, integers});
  }
  for (size_t i = 0; i < dense.size(); ++i) {
    visit(narrow ? dense.data<int32_t>()[i] : dense.data<int64_t>()[i]);
  }
}

// MLX does not bounds-check indices, and would read or write outside the tensor.
void check_index(int64_t index, int64_t size, bool wraps) {
  if (index >= size || index < (wraps ? -size : 0)) {
    fail(DEPUTE_INVALID_ARGUMENT, "index ", index, " is out of range for a dim of size ", size);
  }
}

// Bounds-checks the index tensors, which are the tensors from `first` on. Numbers: whether negative
// indices are allowed, then the axis of each index tensor.
std::vector<array> indices(const Call& c, size_t first) {
  check_blob(c.tensors.size() > first && c.numbers.size() == c.tensors.size() - first + 1,
             "indices and axes differ in number");
  const std::vector<array> found(c.tensors.begin() + first, c.tensors.end());
  for (size_t i = 0; i < found.size(); ++i) {
    const int size = c[0].shape(c.axis(i + 1));
    for_each_integer(found[i], c.stream,
                     [&](int64_t index) { check_index(index, size, c.int64(0)); });
  }
  return mx::broadcast_arrays(found, c.stream);
}

mx::Shape slice_sizes(const Call& c) {
  mx::Shape sizes = c[0].shape();
  for (size_t i = 1; i < c.numbers.size(); ++i) sizes[c.axis(i)] = 1;
  return sizes;
}

array gather(const Call& c) {
  return mx::gather(c[0], indices(c, 1), c.list(1), slice_sizes(c), c.stream);
}

template <bool kAdds>
array scatter(const Call& c) {
  const std::vector<array> at = indices(c, 2);
  mx::Shape sizes = at[0].shape();
  for (int size : slice_sizes(c)) sizes.push_back(size);
  const array updates = mx::broadcast_to(c[1], sizes, c.stream);
  if (updates.size() == 0) return c[0];
  return kAdds ? mx::scatter_add(c[0], at, updates, c.list(1), c.stream)
               : mx::scatter(c[0], at, updates, c.list(1), c.stream);
}

// Numbers: axis, start, stop, step, as in Python.
struct Slice {
  mx::Shape start, stop, step;

  explicit Slice(const Call& c) : start(c[0].ndim(), 0), stop(c[0].shape()), step(c[0].ndim(), 1) {
    const int axis = c.axis(0);
    const int64_t size = stop[axis];
    const auto bound = [&](int64_t i) {
      return std::clamp<int64_t>(i < 0 ? i + size : i, 0, size);
    };
    check_blob(c.int64(3) > 0, "a slice's step is not positive");
    start[axis] = bound(c.int64(1));
    stop[axis] = std::max<int64_t>(start[axis], bound(c.int64(2)));
    step[axis] = std::min(c.int64(3), size + 1);
  }
};

// Returns a strided view of all sliding windows. The first half of its axes selects a window, and
// the second half a position in that window. Numbers: length, stride and dilation for each axis.
array windows(const Call& c) {
  const size_t rank = c[0].ndim();
  check_blob(c.numbers.size() == 3 * rank, "windows lack an axis");
  mx::Shape shape(2 * rank);
  mx::Strides strides(2 * rank);
  int64_t dense_stride = 1;
  for (size_t axis = rank; axis-- > 0;) {
    const int64_t length = c.int32(3 * axis), stride = c.int32(3 * axis + 1),
                  dilation = c.int32(3 * axis + 2), size = c[0].shape(axis);
    check_blob(length > 0 && stride > 0 && dilation > 0, "a window is empty");
    const int64_t last_start = size - (length - 1) * dilation - 1;
    if (last_start < 0 && length > 1) {
      fail(DEPUTE_INVALID_ARGUMENT, "no window fits a size of ", size);
    }
    shape[axis] = last_start < 0 ? 0 : last_start / stride + 1;
    shape[rank + axis] = length;
    strides[axis] = dense_stride * stride;
    strides[rank + axis] = dense_stride * dilation;
    dense_stride *= size;
  }
  return mx::as_strided(mx::contiguous(c[0], false, c.stream), shape, strides, 0, c.stream);
}

// Numbers: groups, flip, then per axis: stride, two paddings, kernel dilation and input dilation.
array convolution(const Call& c) {
  check_blob(c.numbers.size() == 2 + 5 * (c[0].ndim() - 2) && c.int32(0) > 0,
             "no such convolution");
  for (size_t i = 2; i < c.numbers.size(); ++i) {
    check_blob(c.int32(i) >= (i % 5 == 3 || i % 5 == 4 ? 0 : 1), "no such convolution");
  }
  check_blob(c[1].size() > 0, "a kernel is empty");
  return mx::conv_general(c[0], c[1], c.list(2, 5), c.list(3, 5), c.list(4, 5), c.list(5, 5),
                          c.list(6, 5), c.int32(0), c.int32(1), c.stream);
}

// Returns the scratch memory that a convolution needs on the CPU. There MLX computes an undilated
// convolution as a GEMM, unless it has groups and more than one spatial axis. For the GEMM, it pads
// the input and copies out every window (im2col).
size_t im2col_bytes(const Call& c, const array& result) {
  const size_t axes = c[0].ndim() - 2;
  if (axes > 1 && c.int32(0) > 1) return 0;
  mx::Shape padded = c[0].shape(), columns = result.shape();
  columns.back() = padded.back();
  for (size_t axis = 1; axis <= axes; ++axis) {
    const size_t stride_at = 5 * axis - 3;
    if (c.int32(stride_at + 3) > 1 || c.int32(stride_at + 4) > 1) return 0;
    const int64_t size = padded[axis] + c.int64(stride_at + 1) + c.int64(stride_at + 2);
    check_blob(size <= INT32_MAX, "no such convolution");
    padded[axis] = size;
    columns.push_back(c[1].shape(axis));
  }
  return byte_count(padded, mx::float32) + byte_count(columns, mx::float32);
}

// Integer division. MLX may round either down or toward zero, and the exporter corrects for both.
array quotient(const Call& c) {
  for_each_integer(c[1], c.stream, [](int64_t divisor) {
    if (divisor == 0) fail(DEPUTE_INVALID_ARGUMENT, "an integer is divided by zero");
  });
  check_blob(c[0].dtype() == c[1].dtype(), "a division mixes dtypes");
  if (c[1].dtype() == mx::uint8) return mx::floor_divide(c[0], c[1], c.stream);
  // Dividing the lowest integer by -1 traps on x86, so negate instead.
  const array negates = mx::equal(c[1], array(-1, c[1].dtype()), c.stream);
  const array divisor = mx::where(negates, array(1, c[1].dtype()), c[1], c.stream);
  return mx::where(negates, mx::negative(c[0], c.stream), mx::floor_divide(c[0], divisor, c.stream),
                   c.stream);
}

std::optional<array> optional(const Call& c, size_t index) {
  return index < c.tensors.size() ? std::optional(c[index]) : std::nullopt;
}

array in_fp32(const Call& c, size_t index) { return mx::astype(c[index], mx::float32, c.stream); }

array attention(const Call& c) {
  check_blob(
      c[1].ndim() == 4 && c[2].ndim() == 4 && c[1].shape(1) > 0 && c[1].shape(2) == c[2].shape(2),
      "keys and values differ");
  const auto attend = [&](const array& q, const array& k, const array& v, bool only_fused) {
    return mx::fast::scaled_dot_product_attention(q, k, v, c.real(0), -1,
                                                  c.int32(0) ? "causal" : "", optional(c, 3),
                                                  std::nullopt, only_fused, c.stream);
  };
  if (c[0].dtype() != mx::float32) {
    try {
      return attend(c[0], c[1], c[2], true);
    } catch (const std::invalid_argument&) {
      // There is no fused kernel for these sizes. MLX's fallback would round the scores to 16 bits,
      // so compute in fp32 below.
    }
  }
  const array result = attend(in_fp32(c, 0), in_fp32(c, 1), in_fp32(c, 2), false);
  return mx::astype(result, c[0].dtype(), c.stream);
}

// Numbers: the quantization group size, and the bits per weight.
void check_packing(const Call& c) {
  const int group = c.int32(0), bits = c.int32(1);
  check_blob((group == 32 || group == 64 || group == 128) && (bits == 4 || bits == 8),
             "weights are packed in no known way");
}

array quantized_matmul(const Call& c) {
  check_packing(c);
  // Use fp32 on the CPU, where MLX accumulates in the input's dtype. Its Metal kernels always
  // accumulate in fp32.
  const array x = c.stream.device == mx::Device::cpu ? in_fp32(c, 0) : c[0];
  const auto like_x = [&](size_t i) { return mx::astype(c[i], x.dtype(), c.stream); };
  const array result = mx::quantized_matmul(x, c[1], like_x(2), like_x(3), true, c.int32(0),
                                            c.int32(1), "affine", c.stream);
  return mx::astype(result, c[0].dtype(), c.stream);
}

TensorOp unary(array (*op)(const array&, Stream)) {
  return [op](const Call& c) { return op(c[0], c.stream); };
}

TensorOp binary(array (*op)(const array&, const array&, Stream)) {
  return [op](const Call& c) { return op(c[0], c[1], c.stream); };
}

// Wraps an op to refuse integers, on which it could trap or never finish.
TensorOp on_floats(array (*op)(const array&, const array&, Stream)) {
  return [op](const Call& c) {
    check_blob(mx::issubdtype(c[0].dtype(), mx::floating), "floats were expected");
    return op(c[0], c[1], c.stream);
  };
}

TensorOp reduction(array (*op)(const array&, const std::vector<int>&, bool, Stream)) {
  return [op](const Call& c) { return op(c[0], c.list(1), c.int32(0), c.stream); };
}

#define NAMED(kind, name) {#name, kind(mx::name)}
#define OP(name, ...) {#name, [](const Call& c) { return __VA_ARGS__; }}

// clang-format off
const std::unordered_map<std::string, TensorOp> kTensorOps = {
    NAMED(unary, abs), NAMED(unary, negative), NAMED(unary, floor),
    NAMED(unary, ceil), NAMED(unary, round), NAMED(unary, sqrt), NAMED(unary, rsqrt),
    NAMED(unary, exp), NAMED(unary, expm1), NAMED(unary, log), NAMED(unary, log2),
    NAMED(unary, log10), NAMED(unary, log1p), NAMED(unary, sin), NAMED(unary, cos),
    NAMED(unary, tan), NAMED(unary, arcsin), NAMED(unary, arccos), NAMED(unary, arctan),
    NAMED(unary, sinh), NAMED(unary, cosh), NAMED(unary, tanh), NAMED(unary, arcsinh),
    NAMED(unary, arccosh), NAMED(unary, arctanh), NAMED(unary, erf), NAMED(unary, sigmoid),
    NAMED(unary, logical_not), NAMED(unary, bitwise_invert),
    NAMED(binary, add), NAMED(binary, subtract), NAMED(binary, multiply), NAMED(binary, divide),
    NAMED(binary, maximum), NAMED(binary, minimum), NAMED(binary, arctan2), NAMED(binary, equal),
    NAMED(binary, not_equal), NAMED(binary, less), NAMED(binary, less_equal),
    NAMED(binary, bitwise_and), NAMED(binary, bitwise_or), NAMED(binary, bitwise_xor),
    NAMED(binary, left_shift), NAMED(binary, right_shift), NAMED(binary, matmul),
    NAMED(on_floats, power), NAMED(on_floats, remainder),
    NAMED(reduction, sum), NAMED(reduction, prod), NAMED(reduction, max), NAMED(reduction, min),
    NAMED(reduction, any), NAMED(reduction, all),
    // clang-format on
    {"quotient", quotient},
    OP(max_or_zero, (c[0].size() ? reduction(mx::max) : reduction(mx::sum))(c)),
    OP(where, mx::where(c[0], c[1], c[2], c.stream)),
    OP(cast, mx::astype(c[0], c.dtype(), c.stream)),
    OP(scalar, array(c.int64(0), mx::int64)),
    OP(arange, mx::arange(0.0, static_cast<double>(c.int32(0)), mx::int32, c.stream)),

    OP(reshape, mx::reshape(c[0], c.shape(), c.stream)),
    OP(transpose, mx::transpose(c[0], c.list(), c.stream)),
    OP(broadcast, mx::broadcast_to(c[0], c.shape(), c.stream)),
    OP(flip, mx::flip(c[0], c.axis(0), c.stream)),
    OP(concatenate, mx::concatenate(c.tensors, c.axis(0), c.stream)),
    {"windows", windows},
    {"slice",
     [](const Call& c) {
       const Slice slice(c);
       return mx::slice(c[0], slice.start, slice.stop, slice.step, c.stream);
     }},
    {"slice_update",
     [](const Call& c) {
       const Slice slice(c);
       return mx::slice_update(c[0], c[1], slice.start, slice.stop, slice.step, c.stream);
     }},
    {"pad",
     [](const Call& c) {
       check_blob(c.numbers.size() == 2 * c[0].ndim() && c[1].size() == 1, "no such padding");
       std::vector<std::pair<int, int>> widths;
       for (size_t i = 0; i < c.numbers.size(); i += 2) {
         widths.emplace_back(c.int32(i), c.int32(i + 1));
       }
       return mx::pad(c[0], widths, c[1], "constant", c.stream);
     }},

    {"gather", gather},
    {"scatter", scatter<false>},
    {"scatter_add", scatter<true>},
    OP(take_along, mx::take_along_axis(c[0], indices(c, 1)[0], c.axis(1), c.stream)),
    OP(put_along, mx::put_along_axis(c[0], indices(c, 2)[0], c[1], c.axis(1), c.stream)),
    OP(add_along, mx::scatter_add_axis(c[0], indices(c, 2)[0], c[1], c.axis(1), c.stream)),

    OP(argmax, mx::argmax(c[0], c.axis(0), true, c.stream)),
    OP(argmin, mx::argmin(c[0], c.axis(0), true, c.stream)),
    OP(argsort, mx::argsort(c[0], c.axis(0), c.stream)),
    OP(cumsum, mx::cumsum(c[0], c.axis(0), false, true, std::nullopt, c.stream)),
    OP(cumprod, mx::cumprod(c[0], c.axis(0), false, true, std::nullopt, c.stream)),
    OP(softmax, mx::softmax(c[0], c.axis(0), true, c.stream)),

    OP(addmm, mx::addmm(c[0], c[1], c[2], c.real(0), c.real(1), c.stream)),
    {"convolution", convolution},
    {"attention", attention},
    OP(rms_norm, mx::fast::rms_norm(c[0], optional(c, 1), c.real(0), c.stream)),
    OP(layer_norm, mx::fast::layer_norm(c[0], optional(c, 1), optional(c, 2), c.real(0), c.stream)),
    OP(rope, mx::fast::rope(c[0], c.int32(0), false, std::nullopt, 1.0f, c[1], c[2], c.stream)),
    {"quantized_matmul", quantized_matmul},
    OP(dequantize, check_packing(c),
       mx::dequantize(c[0], c[1], c[2], c.int32(0), c.int32(1), "affine", std::nullopt,
                      std::nullopt, c.stream)),
};

template <SizeOperator op>
int64_t size_arithmetic(const Call& c) {
  const int64_t a = c.int64(0), b = c.int64(1);
  if (op == SizeOperator::kFloorDiv && (b == 0 || (b == -1 && a == INT64_MIN))) {
    fail(DEPUTE_INVALID_ARGUMENT, "cannot divide the size ", a, " by ", b);
  }
  return compute_size(op, a, b);
}

const std::unordered_map<std::string, SizeOp> kSizeOps = {
    OP(size, int64_t{c[0].shape(c.axis(0))}),
    OP(size_index, check_index(c.int64(0), c.int32(1), true),
       c.int64(0) + (c.int64(0) < 0 ? c.int64(1) : 0)),
    {"size_add", size_arithmetic<SizeOperator::kAdd>},
    {"size_multiply", size_arithmetic<SizeOperator::kMul>},
    {"size_divide", size_arithmetic<SizeOperator::kFloorDiv>},
    {"size_max", size_arithmetic<SizeOperator::kMax>},
    {"size_min", size_arithmetic<SizeOperator::kMin>},
};

#undef NAMED
#undef OP

}  // namespace

const TensorOp* find_tensor_op(const std::string& name) {
  const auto found = kTensorOps.find(name);
  return found == kTensorOps.end() ? nullptr : &found->second;
}

SizeOp find_size_op(const std::string& name) {
  const auto found = kSizeOps.find(name);
  return found == kSizeOps.end() ? nullptr : found->second;
}

size_t temporary_bytes(const Call& c, const mx::array& result) {
  // On a GPU, MLX has fused kernels for these ops, and throws if it cannot allocate.
  if (c.stream.device != mx::Device::cpu || result.size() == 0) return 0;
  if (c.instruction.op == "convolution") return im2col_bytes(c, result);
  if (c.instruction.op != "attention") return 0;
  mx::Shape scores = result.shape();
  scores.back() = c[1].shape(2);
  return byte_count(scores, mx::float32);
}

}  // namespace depute::mps
