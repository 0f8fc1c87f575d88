// Checked accessors for an instruction's arguments, which come from an untrusted file.
#include "ops.hpp"

namespace depute::mps {
namespace {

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

}  // namespace

const mx::array& Call::operator[](size_t index) const { return argument(tensors, index); }

int64_t Call::int64(size_t index) const { return argument(numbers, index); }

float Call::real(size_t index) const { return argument(instruction.reals, index); }

int Call::int32(size_t index) const {
  const int64_t value = int64(index);
  if (value != static_cast<int>(value)) {
    fail(DEPUTE_INVALID_ARGUMENT, "the size ", value, " is beyond MLX's 32 bits");
  }
  return value;
}

int Call::axis(size_t index) const {
  check_blob(static_cast<uint64_t>(int64(index)) < (*this)[0].ndim(), "an axis is out of range");
  return int64(index);
}

std::vector<int> Call::list(size_t first, size_t stride) const {
  std::vector<int> found;
  for (size_t i = first; i < numbers.size(); i += stride) found.push_back(int32(i));
  return found;
}

mx::Shape Call::shape(size_t first, size_t stride) const {
  const std::vector<int> sizes = list(first, stride);
  return mx::Shape(sizes.begin(), sizes.end());
}

mx::Dtype Call::dtype() const {
  for (const DtypeName& known : kDtypes) {
    if (instruction.dtype == known.name) return known.dtype;
  }
  fail(DEPUTE_UNSUPPORTED, "the MPS blob has a dtype that this release lacks; upgrade depute-mps");
}

mx::Dtype dtype_of(depute_dtype dtype) {
  for (const DtypeName& known : kDtypes) {
    if (dtype == known.code) return known.dtype;
  }
  fail(DEPUTE_INVALID_FILE, "the MPS backend has no dtype number ", dtype);
}

size_t byte_count(const mx::Shape& shape, mx::Dtype dtype) {
  size_t bytes = dtype.size();
  for (int size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) {
      fail(DEPUTE_INVALID_ARGUMENT, "no tensor can have the sizes ", shape);
    }
  }
  // MLX's CPU device would write through the null pointer of an allocation that failed.
  if (bytes > mx::get_memory_limit()) {
    fail(DEPUTE_OUT_OF_MEMORY, "a tensor of sizes ", shape, " is over MLX's memory limit");
  }
  return bytes;
}

}  // namespace depute::mps
