// Finds inputs on which Winograd's method would lose accuracy that a direct convolution keeps.
//
// The transforms mix all 6x6 pixels of a tile, and each pixel cancels out of the outputs whose
// window does not hold it only up to rounding. So a no-data value of 1e9 leaves an error of about
// 100 in outputs that should not depend on it.
#pragma once

#include "session.hpp"
#include "vector/routines.hpp"

namespace depute::xnnpack {

// Whether some tile has a value far larger than everything in one of its 3x3 windows. `images` is
// the batch size, and `scratch` has room for a float for each input pixel.
bool has_outlier(Session& session, const WinogradRoutines& routines, const Windows& windows,
                 int64_t images, float* scratch);

}  // namespace depute::xnnpack
