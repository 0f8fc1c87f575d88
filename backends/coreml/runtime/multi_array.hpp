// MLMultiArray, which is Core ML's tensor.
#pragma once

#include <functional>

#include "objc.hpp"
#include "view.hpp"

namespace depute::coreml {

// Converts an MLMultiArrayDataType.
depute_dtype dtype_of(NSInteger data_type);

// Makes an MLMultiArray over the view's memory, which it neither copies nor frees.
Object wrap_array(const View& view);

// These give `use` a view of the array's memory, which is valid only during that call. The view may
// have gaps, because the Neural Engine pads its rows.
void read_array(Id array, const std::function<void(const View&)>& use);
void write_array(Id array, const std::function<void(const View&)>& use);

}  // namespace depute::coreml
