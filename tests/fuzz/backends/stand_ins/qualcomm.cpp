// In place of ort.cpp: it fills all that ONNX Runtime is told that it may.
#include <algorithm>

#include "convert.hpp"
#include "ort.hpp"

namespace depute::qualcomm {

void require_htp() {}

Graph::Graph(std::string_view model, Settings)
    : session_(new std::string(model), [](void* copy) { delete static_cast<std::string*>(copy); }) {
}

void Graph::run(const Blob& blob, const std::vector<void*>& data) {
  size_t at = 0;
  for (const auto* ports : {&blob.inputs, &blob.outputs}) {
    for (const Port& port : *ports) {
      std::fill_n(static_cast<char*>(data.at(at++)), port.count * item_size(port.dtype), 0x7C);
    }
  }
}

}  // namespace depute::qualcomm
