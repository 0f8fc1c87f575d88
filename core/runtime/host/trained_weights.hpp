// The state of a training program, and its .ptd file, which depute/training/ptd.py lays out.
#pragma once

#include <vector>

#include "runtime/executor/executor.hpp"

namespace depute {

// Failures leave their text in the executor's context.
class TrainedWeights {
 public:
  explicit TrainedWeights(Executor& executor) : executor_(executor) {}

  Status find();
  // The trained parameters in the order of their gradients, and then the buffers that change.
  const std::vector<StoredTensor*>& tensors() const { return tensors_; }

  Status save(const char* path) const;
  // With `lasting`, the file outlives the executor, and a reset goes back to it.
  Status load(depute_bytes file, bool lasting) const;

 private:
  Executor& executor_;
  Method* method_ = nullptr;
  std::vector<StoredTensor*> tensors_;
  depute_bytes head_{};
};

// For a program that was just loaded with these weights. It does nothing unless they are trained.
Status adopt_trained_weights(Executor& executor, depute_bytes file);

}  // namespace depute
