// One delegated subgraph: an OpenVINO model, which is compiled for its device at load time.
#pragma once

#include "session.hpp"

namespace depute::openvino {

class Partition {
 public:
  Partition(Session& session, const depute_init_args& args);
  void execute(const depute_execute_args& args);
  void reset() {
    for (MutableBuffer* buffer : buffers_) buffer->reset();
  }

 private:
  void add_buffer(Session& session, const depute_host* host, const std::string& name,
                  depute_bytes initial, size_t input);
  void compile(bool profiling);
  void refuse_computed_nan(size_t output);
  void report_layers(const depute_host* host, uint64_t start_ns);

  Model model_;
  std::string device_;
  std::map<std::string, std::string> settings_;
  Request request_;
  bool profiling_ = false;
  std::vector<MutableBuffer*> buffers_;
  // The indices of the model's extra boolean outputs, which are true if it computed a NaN.
  std::vector<size_t> nan_checks_;
  // Each output's sizes, or nullopt if they vary. In that case OpenVINO allocates the output.
  std::vector<std::optional<std::vector<int64_t>>> output_sizes_;
};

}  // namespace depute::openvino
