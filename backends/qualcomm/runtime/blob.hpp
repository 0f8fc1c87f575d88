// A parsed blob: one subgraph for the HTP, Qualcomm's NPU. depute_qualcomm/blob.py writes it.
#pragma once

#include "depute/backend.hpp"

namespace depute::qualcomm {

// An input or output of the subgraph, as the HTP sees it.
struct Port {
  std::string name;
  uint32_t dtype;  // numbered as in ONNX
  std::vector<int64_t> shape;
  uint32_t limit;  // for indices, the size of the dim that they index; otherwise 0
  float scale;
  uint32_t zero_point;
  size_t count;  // the number of elements
};

struct Blob {
  // The string views below point into `data`, or into data that the model file's partitions share.
  Blob(depute_bytes data, const depute_host* host);

  // Wraps the context binary in a one-node ONNX model, which is the form that ONNX Runtime loads.
  std::string context_model() const;
  // Returns the ONNX graph with its shared weights put back.
  std::string graph_model() const;

  std::string soc;
  uint32_t soc_model;
  std::vector<Port> inputs, outputs;
  // A blob has either an ONNX graph to compile at load, or a precompiled QNN context binary.
  std::string_view graph, context, graph_name;
  uint32_t graph_count;
  // Each initializer that partitions share: its TensorProto without the data, and the data.
  std::vector<std::pair<std::string_view, std::string_view>> weights;
};

}  // namespace depute::qualcomm
