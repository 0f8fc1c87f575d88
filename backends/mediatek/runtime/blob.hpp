// Finds the TFLite model in a blob. depute_mediatek/blob.py writes the blob's two layouts.
#pragma once

#include "depute/backend.hpp"

namespace depute::mediatek {

// Reads depute's layout: "DMTK", a version, the model's size, its CRC-32, and the model.
depute_bytes read_tflite(depute_bytes blob);

// Reads ExecuTorch's layout, which holds a DLA (MediaTek's compiled network). The TFLite model that
// the DLA was compiled from is in the file's named data.
depute_bytes find_tflite_for_dla(depute_bytes blob, const depute_host* host);

}  // namespace depute::mediatek
