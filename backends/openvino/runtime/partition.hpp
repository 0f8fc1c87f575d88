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
                  depute_bytes initial, const ov::Output<ov::Node>& port);
  void compile(bool profiling);
  void report_layers(const depute_host* host, uint64_t start_ns);

  std::shared_ptr<ov::Model> model_;
  std::string device_;
  ov::AnyMap settings_;
  ov::InferRequest request_;
  bool profiling_ = false;
  std::vector<MutableBuffer*> buffers_;
  // Whether each output's sizes vary, so that OpenVINO must allocate it.
  std::vector<bool> is_dynamic_;
};

}  // namespace depute::openvino
