#include "runtime/value.hpp"

namespace depute {
namespace {

struct DTypeInfo {
  DType dtype;
  uint8_t size;
  const char* name;
};

constexpr DTypeInfo kDTypes[] = {
    {DType::kFloat32, 4, "float32"},     {DType::kInt64, 8, "int64"},
    {DType::kBool, 1, "bool"},           {DType::kInt8, 1, "int8"},
    {DType::kUInt8, 1, "uint8"},         {DType::kFloat16, 2, "float16"},
    {DType::kInt32, 4, "int32"},         {DType::kBFloat16, 2, "bfloat16"},
    {DType::kInt16, 2, "int16"},         {DType::kFloat64, 8, "float64"},
    {DType::kComplex64, 8, "complex64"}, {DType::kUInt16, 2, "uint16"},
};

DTypeInfo info(DType dtype) {
  for (const DTypeInfo& known : kDTypes) {
    if (known.dtype == dtype) return known;
  }
  return {dtype, 0, "an unsupported dtype"};
}

}  // namespace

size_t element_size(DType dtype) { return info(dtype).size; }
const char* dtype_name(DType dtype) { return info(dtype).name; }

}  // namespace depute
