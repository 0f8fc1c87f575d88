// Validates a blob's ONNX graph, which is passed to ONNX Runtime unchanged.
#pragma once

#include <string_view>

namespace depute::qualcomm {

// Fails unless the model has only the kinds of field that depute writes. Other fields could name
// files to read, or hold functions, subgraphs and operators of other domains.
void check_onnx(std::string_view model);

}  // namespace depute::qualcomm
