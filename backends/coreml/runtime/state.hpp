// A model's MLState, which holds its mutable buffers, such as a KV cache.
#pragma once

#include <functional>

#include "package.hpp"
#include "session.hpp"
#include "view.hpp"

namespace depute::coreml {

class State {
 public:
  // The session and the package must outlive this object.
  State(Session& session, const Package& package, Id model);
  State(const State&) = delete;
  ~State() { reset(); }

  bool empty() const { return buffers_.empty(); }
  // Brings each buffer up to date for a run. Its value is copied from the model that used it last,
  // or is the initial value if none has. Returns the MLState, or null if this model has no state.
  Id acquire();
  // Makes each buffer start from its initial value at its next use.
  void reset();

 private:
  struct Buffer {
    std::string name;  // the state's name in the Core ML model
    std::string key;   // the buffer's key in `Session::holders`
  };

  void with_array(const std::string& name, const std::function<void(Id)>& use) const;
  // These pass a buffer's elements as dense fp16. Writing empty `bytes` zeroes the buffer.
  std::string read(const std::string& name) const;
  void write(const std::string& name, std::string_view bytes) const;

  Session& session_;
  const Package& package_;
  std::vector<Buffer> buffers_;
  Object state_;
};

}  // namespace depute::coreml
