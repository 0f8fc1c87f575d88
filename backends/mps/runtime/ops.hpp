// The ops that a blob's instructions can run. Each is an MLX op, plus the argument checks that MLX
// leaves to its caller.
#pragma once

#include <functional>

#include "blob.hpp"
#include "mlx/mlx.h"

namespace depute::mps {

namespace mx = mlx::core;

struct DtypeName {
  const char* name;
  depute_dtype code;
  mx::Dtype dtype;
};

constexpr DtypeName kDtypes[] = {
    {"bool", DEPUTE_BOOL, mx::bool_},         {"uint8", DEPUTE_UINT8, mx::uint8},
    {"int8", DEPUTE_INT8, mx::int8},          {"int16", DEPUTE_INT16, mx::int16},
    {"int32", DEPUTE_INT32, mx::int32},       {"int64", DEPUTE_INT64, mx::int64},
    {"float16", DEPUTE_FLOAT16, mx::float16}, {"bfloat16", DEPUTE_BFLOAT16, mx::bfloat16},
    {"float32", DEPUTE_FLOAT32, mx::float32}, {"uint32", -1, mx::uint32}};

template <class T>
const T& argument(const std::vector<T>& all, size_t index) {
  check_blob(index < all.size(), "an instruction lacks an argument");
  return all[index];
}

// An instruction's arguments in one run. They are untrusted, so each accessor checks what it reads.
struct Call {
  const Instruction& instruction;
  mx::Stream stream;
  std::vector<mx::array> tensors;
  std::vector<int64_t> numbers;

  const mx::array& operator[](size_t index) const { return argument(tensors, index); }
  int64_t int64(size_t index) const { return argument(numbers, index); }

  int int32(size_t index) const {
    const int64_t value = int64(index);
    if (value != static_cast<int>(value)) {
      fail(DEPUTE_INVALID_ARGUMENT, "the size ", value, " is beyond MLX's 32 bits");
    }
    return value;
  }

  float real(size_t index) const { return argument(instruction.reals, index); }

  // Reads a number that must be an axis of the first tensor.
  int axis(size_t index) const {
    check_blob(static_cast<uint64_t>(int64(index)) < (*this)[0].ndim(), "an axis is out of range");
    return int64(index);
  }

  // Returns numbers[first], numbers[first + stride], and so on.
  std::vector<int> list(size_t first = 0, size_t stride = 1) const {
    std::vector<int> found;
    for (size_t i = first; i < numbers.size(); i += stride) found.push_back(int32(i));
    return found;
  }

  mx::Shape shape() const {
    const std::vector<int> sizes = list();
    return mx::Shape(sizes.begin(), sizes.end());
  }

  mx::Dtype dtype() const {
    for (const DtypeName& known : kDtypes) {
      if (instruction.dtype == known.name) return known.dtype;
    }
    fail(DEPUTE_UNSUPPORTED,
         "the MPS blob has a dtype that this release lacks; upgrade depute-mps");
  }
};

using TensorOp = std::function<mx::array(const Call&)>;
using SizeOp = int64_t (*)(const Call&);

// These return null for an unknown name.
const TensorOp* find_tensor_op(const std::string& name);
SizeOp find_size_op(const std::string& name);

// Returns the scratch bytes that an op needs to compute `result`. Only ops whose scratch can be far
// larger than their tensors are counted. All others give 0.
size_t temporary_bytes(const Call& call, const mx::array& result);

// The bytes that a dense tensor takes. Fails if MLX could not hold it.
inline size_t byte_count(const mx::Shape& shape, mx::Dtype dtype) {
  size_t bytes = dtype.size();
  for (int size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) {
      fail(DEPUTE_INVALID_ARGUMENT, "no tensor can have the sizes ", shape);
    }
  }
  // Check the limit here, because on the CPU, MLX would write through the null pointer of a failed
  // allocation.
  if (bytes > mx::get_memory_limit()) {
    fail(DEPUTE_OUT_OF_MEMORY, "a tensor of sizes ", shape, " is over MLX's memory limit");
  }
  return bytes;
}

inline mx::Dtype dtype_of(depute_dtype dtype) {
  for (const DtypeName& known : kDtypes) {
    if (dtype == known.code) return known.dtype;
  }
  fail(DEPUTE_INVALID_FILE, "the MPS backend has no dtype number ", dtype);
}

}  // namespace depute::mps
