// Finds the TFLite model in a blob. depute_mediatek/blob.py writes the blob's two layouts.
#pragma once

#include <vector>

#include "depute/backend.hpp"

namespace depute::mediatek {

// Reads depute's layout: "DMTK", a version, the body's size, its CRC-32, and the body. In version 1
// the body is the model. In version 2 the model's large arrays are in the file's named data, and
// the model is assembled in `storage`.
depute_bytes read_tflite(depute_bytes blob, const depute_host* host, std::vector<char>& storage);

// Takes a blob in ExecuTorch's layout, which holds a DLA (MediaTek's compiled network). Returns the
// blob in depute's layout that holds the DLA's source model, from the file's named data.
depute_bytes find_blob_for_dla(depute_bytes blob, const depute_host* host);

}  // namespace depute::mediatek
