// Runs graphs on the HTP (Qualcomm's NPU) through ONNX Runtime and its QNN execution provider.
#pragma once

#include <map>
#include <memory>

#include "blob.hpp"

namespace depute::qualcomm {

// On x86-64 Linux, Qualcomm's HTP library is an emulator.
#if defined(__x86_64__) && !defined(__ANDROID__)
constexpr bool kEmulated = true;
#else
constexpr bool kEmulated = false;
#endif

// Fails, with the reason, unless the libraries load and there is an HTP or its emulator.
void require_htp();

using Settings = std::map<std::string, std::string>;
using Owned = std::unique_ptr<void, void (*)(void*)>;

// An ONNX model that is loaded on the HTP. Loading fails if any op would fall back to the CPU.
class Graph {
 public:
  Graph(std::string_view model, Settings settings);
  // `data` has the address of each input and then of each output.
  void run(const Blob& blob, const std::vector<void*>& data);

 private:
  Owned session_;
};

}  // namespace depute::qualcomm
