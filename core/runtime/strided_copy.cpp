#include "runtime/strided_copy.hpp"

#include <cstring>

namespace depute {
namespace {

template <size_t kItem>
void copy_row(char* to, int64_t to_stride, const char* from, int64_t from_stride, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(to + i * to_stride, from + i * from_stride, kItem);
}

// Copies strided to dense if `to_dense`, or else the reverse. Returns the end of the dense bytes.
char* walk(char* dense, char* strided, Sizes sizes, const int64_t* strides, size_t item,
           bool to_dense) {
  if (is_row_major(sizes, strides)) {
    const size_t bytes = product(sizes) * item;
    if (bytes) std::memmove(to_dense ? dense : strided, to_dense ? strided : dense, bytes);
    return dense + bytes;
  }
  const int64_t stride = strides[0] * static_cast<int64_t>(item);
  if (sizes.size() > 1) {
    for (int64_t i = 0; i < sizes[0]; ++i) {
      dense = walk(dense, strided + i * stride, sizes.from(1), strides + 1, item, to_dense);
    }
    return dense;
  }
  const auto row = item == 4   ? copy_row<4>
                   : item == 8 ? copy_row<8>
                   : item == 2 ? copy_row<2>
                               : copy_row<1>;
  to_dense ? row(dense, item, strided, stride, sizes[0])
           : row(strided, stride, dense, item, sizes[0]);
  return dense + sizes[0] * item;
}

}  // namespace

bool is_row_major(Sizes sizes, const int64_t* strides) {
  if (!strides || product(sizes) == 0) return true;
  int64_t expected = 1;
  for (size_t dim = sizes.size(); dim--; expected *= sizes[dim]) {
    if (sizes[dim] != 1 && strides[dim] != expected) return false;
  }
  return true;
}

void gather(const void* strided, const int64_t* strides, Sizes sizes, size_t item, void* dense) {
  walk(static_cast<char*>(dense), static_cast<char*>(const_cast<void*>(strided)), sizes, strides,
       item, true);
}

void scatter(const void* dense, Sizes sizes, size_t item, void* strided, const int64_t* strides) {
  walk(static_cast<char*>(const_cast<void*>(dense)), static_cast<char*>(strided), sizes, strides,
       item, false);
}

void strides_of_order(Sizes sizes, const uint8_t* order, int64_t* strides) {
  int64_t stride = 1;
  for (size_t i = sizes.size(); i--;) {
    strides[order[i]] = stride;
    stride *= sizes[order[i]];
  }
}

}  // namespace depute
