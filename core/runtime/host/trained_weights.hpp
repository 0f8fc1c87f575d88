// Saves and loads the weights that on-device training changes, as a .ptd (weights) file. That file
// holds a header, the tensors' data and a CRC-32. A program exported for training has two methods
// for this: "weights" returns the tensors, and "ptd_head" returns the header's bytes.
#pragma once

#include <vector>

#include "runtime/executor/executor.hpp"

namespace depute {

// On failure, the methods leave their error message in the executor's context.
class TrainedWeights {
 public:
  explicit TrainedWeights(Executor& executor) : executor_(executor) {}

  // Looks up the header and the tensors. Call this first.
  Status find();
  // The trained parameters, in the order of their gradients, and then the mutable buffers.
  const std::vector<StoredTensor*>& tensors() const { return tensors_; }

  Status save(const char* path) const;
  // If `as_initial`, a reset returns to these weights, so `file` must outlive the executor.
  Status load(depute_bytes file, bool as_initial) const;

 private:
  Executor& executor_;
  Method* method_ = nullptr;
  std::vector<StoredTensor*> tensors_;
  depute_bytes head_{};
};

// `file` is the weights file given with a newly loaded program. If on-device training saved it,
// this copies its weights into the program. Otherwise this does nothing.
Status adopt_trained_weights(Executor& executor, depute_bytes file);

}  // namespace depute
