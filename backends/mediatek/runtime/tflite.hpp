// What LiteRT is allowed to see. It trusts a model, and its format can do much more than we need.
#pragma once

#include "depute/backend.h"

namespace depute::mediatek {

// Fails unless the model is of the kind that depute_mediatek/tflite.py writes: one graph of
// built-in ops in order, on dense tensors whose data is inside it. So it names no library, file or
// custom op. Returns the most bytes that its other tensors take at once.
uint64_t check_tflite(depute_bytes model);

}  // namespace depute::mediatek
