// Validates a TFLite model before LiteRT sees it, because LiteRT trusts the models it is given.
#pragma once

#include "depute/backend.h"

namespace depute::mediatek {

// Fails unless the model is of the kind that depute writes: one topologically sorted graph of
// built-in ops, on dense tensors whose data is inside the model. Such a model cannot name a
// library, a file or a custom op. Returns the peak memory of its non-constant tensors, in bytes.
uint64_t check_tflite(depute_bytes model);

}  // namespace depute::mediatek
