// A strided view of a tensor's elements, and copying between views of different dtypes.
#pragma once

#include <vector>

#include "depute/backend.h"

namespace depute::coreml {

using Shape = std::vector<int64_t>;

struct View {
  void* data;
  depute_dtype dtype;
  Shape shape;
  Shape strides;  // in elements
};

View dense_view(void* data, depute_dtype dtype, Shape shape);
size_t element_count(const Shape& shape);
// Fails with DEPUTE_UNSUPPORTED for a dtype that `convert` lacks.
size_t element_size(depute_dtype dtype);
// The number of bytes from the view's first element to the end of its last.
size_t extent(const View& view);

// Copies between views of one shape. A float saturates when it becomes an integer. An int64 that
// does not fit in the target's integers fails with DEPUTE_INVALID_ARGUMENT.
void convert(const View& from, const View& to);

}  // namespace depute::coreml
