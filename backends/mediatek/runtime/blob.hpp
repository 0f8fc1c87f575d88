// Finding the TFLite model in a blob. depute_mediatek/blob.py writes these layouts.
#pragma once

#include "depute/backend.h"

namespace depute::mediatek {

// From a blob of ours, whose checksum it verifies.
depute_bytes tflite_in(depute_bytes blob);

// From a blob of ExecuTorch's: the model that its DLA was compiled from, which is named data.
depute_bytes tflite_behind(depute_bytes blob, const depute_host* host);

}  // namespace depute::mediatek
