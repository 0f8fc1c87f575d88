// One delegated subgraph: a TFLite model that LiteRT compiles and runs.
#pragma once

#include <vector>

#include "session.hpp"

namespace depute::mediatek {

class Partition {
 public:
  Partition(Session& session, const depute_init_args& args);
  void execute(const depute_execute_args& args);

 private:
  struct Port {
    TensorType type;
    Owned buffer;

    // Returns the size of a tensor's data. Fails unless the tensor has this port's dtype and shape.
    size_t bytes(const depute_value& value) const;
  };

  void compile(const Session& session, const depute_host* host);

  // The TFLite model, unless LiteRT reads it straight from the file.
  std::vector<char> storage_;
  // Keep these members in this order: LiteRT requires them to be freed from last to first.
  Owned model_{nullptr, litert().DestroyModel};
  Owned options_{nullptr, litert().DestroyOptions};
  Owned compiled_{nullptr, litert().DestroyCompiledModel};
  std::vector<Port> ports_;
  // The ports' buffers, inputs first.
  std::vector<Handle> buffers_;
  size_t input_count_ = 0;
};

}  // namespace depute::mediatek
