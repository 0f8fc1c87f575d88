// Between the file's tensors and the HTP's, which are fp16, unsigned, and 32-bit indices.
#pragma once

#include "blob.hpp"

namespace depute::qualcomm {

struct Conversion {
  depute_dtype host;
  uint32_t device;
  // It fails on a value that the HTP would misread.
  void (*to_device)(const Port& port, const void* from, void* to);
  void (*to_host)(const Port& port, const void* from, void* to);
};

size_t item_size(uint32_t onnx_dtype);

// Fails unless the argument can be that port.
const Conversion& conversion_for(const depute_value& argument, const Port& port, bool is_output);

}  // namespace depute::qualcomm
