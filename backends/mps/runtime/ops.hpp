// The instructions that compute. Each is an MLX op, with the checks that MLX leaves to its caller.
#pragma once

#include <functional>

#include "blob.hpp"
#include "mlx/mlx.h"

namespace depute::mps {

namespace mx = mlx::core;

// An instruction's arguments in one run. Each accessor fails if its argument is missing.
struct Call {
  const Instruction& instruction;
  mx::Stream stream;
  std::vector<mx::array> tensors;
  std::vector<int64_t> numbers;

  const mx::array& operator[](size_t index) const;
  int64_t int64(size_t index) const;
  int int32(size_t index) const;
  float real(size_t index) const;
  // Reads a number that must be an axis of the first tensor.
  int axis(size_t index) const;
  // These return numbers[first], numbers[first + stride], and so on.
  std::vector<int> list(size_t first = 0, size_t stride = 1) const;
  mx::Shape shape(size_t first = 0, size_t stride = 1) const;
  mx::Dtype dtype() const;
};

using TensorOp = std::function<mx::array(const Call&)>;
using SizeOp = int64_t (*)(const Call&);

// These return null for an unknown name.
const TensorOp* find_tensor_op(const std::string& name);
SizeOp find_size_op(const std::string& name);

// The bytes that a dense tensor takes. Fails if MLX could not hold it.
size_t byte_count(const mx::Shape& shape, mx::Dtype dtype);
mx::Dtype dtype_of(depute_dtype dtype);

}  // namespace depute::mps
