// The steps that compute: each is one of MLX's ops, with the checks that MLX leaves to its caller.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "blob.hpp"
#include "mlx/mlx.h"

namespace depute::mps {

namespace mx = mlx::core;

// A step's arguments in one run.
struct Call {
  const Step& step;
  mx::Stream stream;
  std::vector<mx::array> tensors;
  std::vector<int64_t> numbers;

  const mx::array& operator[](size_t index) const;
  int64_t wide(size_t index) const;
  int number(size_t index) const;
  float real(size_t index) const;
  // An axis of the first tensor.
  int axis(size_t index) const;
  // The numbers from `first` on, taking one of every `every`.
  std::vector<int> list(size_t first = 0, size_t every = 1) const;
  mx::Shape shape(size_t first = 0, size_t every = 1) const;
  mx::Dtype dtype() const;
};

using TensorOp = std::function<mx::array(const Call&)>;
using SizeOp = int64_t (*)(const Call&);

// Null if there is none of that name.
const TensorOp* find_tensor_op(const std::string& name);
SizeOp find_size_op(const std::string& name);

// The bytes that a dense tensor takes. Fails if MLX could not hold it.
size_t byte_count(const mx::Shape& shape, mx::Dtype dtype);
mx::Dtype dtype_of(depute_dtype dtype);

}  // namespace depute::mps
