// Converts between the model's dtypes and those of the HTP (Qualcomm's NPU), which uses fp16,
// unsigned quantized integers and 32-bit indices.
#pragma once

#include "blob.hpp"

namespace depute::qualcomm {

struct Conversion {
  depute_dtype host;
  uint32_t device;
  // Fails on a value that the HTP would misread, such as NaN or an index out of range.
  void (*to_device)(const Port& port, const void* from, void* to);
  void (*to_host)(const Port& port, const void* from, void* to);
};

size_t item_size(uint32_t onnx_dtype);

// Finds the conversion for a tensor. Fails if its dtype or size does not match the port.
const Conversion& conversion_for(const depute_value& argument, const Port& port, bool is_output);

}  // namespace depute::qualcomm
