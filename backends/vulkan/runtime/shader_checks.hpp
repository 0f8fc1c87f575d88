// Validates the values that the shaders trust. robustBufferAccess bounds buffer accesses, but only
// these checks bound shared memory accesses, array indices and loop counts.
#pragma once

#include "pipelines.hpp"

namespace depute::vulkan {

// Checks a dispatch's specialization constants, before the driver compiles with them.
void check_options(const Dispatch& dispatch);

// Checks a dispatch's parameters, once they have been evaluated for a run's sizes.
void check_parameters(const Blob& blob, const Dispatch& dispatch, const Parameters& parameters);

}  // namespace depute::vulkan
