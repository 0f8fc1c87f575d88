// Copies between our dense, row-major tensors and memory in any other layout.
#pragma once

#include "runtime/value.hpp"

namespace depute {

// Strides are in elements, and null means row-major.
bool is_row_major(Sizes sizes, const int64_t* strides);
void gather(const void* strided, const int64_t* strides, Sizes sizes, size_t item, void* dense);
void scatter(const void* dense, Sizes sizes, size_t item, void* strided, const int64_t* strides);

// `order` lists the dims from the outermost in memory to the innermost.
void strides_of_order(Sizes sizes, const uint8_t* order, int64_t* strides);

}  // namespace depute
