// A graph that is compiled on the device reaches ONNX Runtime as the file has it.
#pragma once

#include <string_view>

namespace depute::qualcomm {

// Fails unless the model has only the kinds of field that depute_qualcomm/builder.py writes. Others
// could name files to read, or hold functions, subgraphs and operators of other domains.
void check_onnx(std::string_view model);

}  // namespace depute::qualcomm
