// What the shaders take on trust. The device keeps them inside their buffers, but nothing else
// keeps them inside shared memory and the array of operands, or ends their loops.
#pragma once

#include "pipelines.hpp"

namespace depute::vulkan {

// The specialization constants, before the driver sees them.
void check_options(const Step& step);

// The numbers of a dispatch, at the sizes of one run.
void check_parameters(const Blob& blob, const Step& step, const Parameters& parameters);

}  // namespace depute::vulkan
