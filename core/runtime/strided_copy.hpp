// Copies between the runtime's dense, row-major tensors and strided memory. Strides are in
// elements, a null `strides` means row-major, and `item` is the size of an element in bytes.
#pragma once

#include "runtime/value.hpp"

namespace depute {

bool is_row_major(Sizes sizes, const int64_t* strides);
void gather(const void* strided, const int64_t* strides, Sizes sizes, size_t item, void* dense);
void scatter(const void* dense, Sizes sizes, size_t item, void* strided, const int64_t* strides);

// Computes the strides of a dim order, which lists the dims from outermost to innermost.
void strides_of_order(Sizes sizes, const uint8_t* order, int64_t* strides);

}  // namespace depute
