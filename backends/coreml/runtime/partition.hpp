// One delegated subgraph, which is one Core ML model.
#pragma once

#include "compiled_model.hpp"
#include "feature.hpp"
#include "state.hpp"

namespace depute::coreml {

class Partition {
 public:
  Partition(Session& session, const depute_init_args& args);
  void execute(const depute_execute_args& args);
  void reset() { state_.reset(); }

 private:
  // Returns the MLFeatureProvider of the inputs.
  Object bind(const depute_execute_args& args);
  // Runs the model. For each output, `backings` has an MLMultiArray to write the result into, or
  // null. On failure, sets `error` and returns null.
  Id predict(Id inputs, Id state, const std::vector<Object>& backings, Id& error);

  const Package package_;
  const CompiledModel model_;
  State state_;
  std::vector<Feature> inputs_, outputs_;
  // Whether Core ML is asked to write its results straight into the outputs.
  bool offers_backings_ = false;
};

}  // namespace depute::coreml
