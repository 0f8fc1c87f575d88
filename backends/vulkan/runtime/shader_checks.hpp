// Validates the values that the shaders trust. robustBufferAccess keeps a shader inside its
// buffers, but only these checks keep it inside shared memory and its arrays, and make its loops
// end.
#pragma once

#include "pipelines.hpp"

namespace depute::vulkan {

// Checks a dispatch's specialization constants, before the driver compiles with them.
void check_options(const Dispatch& dispatch);

// Checks a dispatch's parameters, once they have been evaluated for a run's sizes.
void check_parameters(const Blob& blob, const Dispatch& dispatch, const Parameters& parameters);

}  // namespace depute::vulkan
