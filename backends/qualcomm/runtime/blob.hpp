// The blob. depute_qualcomm/blob.py describes it.
#pragma once

#include <string_view>
#include <vector>

#include "depute/backend.hpp"

namespace depute::qualcomm {

struct Port {
  std::string name;
  uint32_t dtype;  // numbered as in ONNX
  std::vector<int64_t> shape;
  uint32_t limit;
  float scale;
  uint32_t zero_point;
  size_t count;
};

struct Blob {
  // The views point into `data`, and into the host's named data.
  Blob(depute_bytes data, const depute_host* host);

  // An ONNX model of one node that holds the context binary: how ONNX Runtime takes one.
  std::string context_model() const;

  std::string soc;
  uint32_t soc_model;
  std::vector<Port> inputs, outputs;
  std::string_view graph, context, graph_name;
  uint32_t graph_count;
};

}  // namespace depute::qualcomm
