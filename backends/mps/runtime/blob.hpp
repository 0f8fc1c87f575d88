// A parsed blob: one subgraph as a list of MLX operations. depute_mps/blob.py writes it.
#pragma once

#include "depute/backend.hpp"

namespace depute::mps {

// An instruction produces one tensor or one size, which later instructions refer to by its index.
struct Instruction {
  std::string op;
  std::vector<uint32_t> tensors;
  std::vector<int64_t> numbers;
  std::vector<uint32_t> varying;  // the positions in `numbers` that refer to a computed size
  std::vector<double> reals;
  std::string dtype;
  std::string name;   // of a mutable buffer, or of the named data that holds a constant
  depute_bytes data;  // a small constant, stored inline
  int64_t handle;     // the debug handle
};

struct Blob {
  std::vector<Instruction> instructions;
  std::vector<uint32_t> outputs;
};

// Fails unless every instruction refers only to earlier instructions.
Blob parse(depute_bytes bytes);

}  // namespace depute::mps
