// ONNX Runtime with Qualcomm's execution provider, through its C API. Both are loaded at run time.
#pragma once

#include <map>
#include <memory>

#include "blob.hpp"

namespace depute::qualcomm {

#if defined(__x86_64__)
constexpr bool kEmulated = true;
#else
constexpr bool kEmulated = false;
#endif

// Fails, with the reason, unless the libraries load and there is an HTP or its emulator.
void require_htp();

using Settings = std::map<std::string, std::string>;
using Owned = std::unique_ptr<void, void (*)(void*)>;

// A model that is ready on the HTP. No op of it may fall to the CPU.
class Graph {
 public:
  Graph(std::string_view model, Settings settings);
  // `data` has the address of each input and then of each output.
  void run(const Blob& blob, const std::vector<void*>& data);

 private:
  Owned session_;
};

}  // namespace depute::qualcomm
