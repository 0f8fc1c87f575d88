// Runs a blob: each call replays its steps into a lazy MLX graph, and evaluates that.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "blob.hpp"
#include "ops.hpp"

namespace depute::mps {

struct Session {
  mx::Stream stream;
  // By the key of their named data.
  std::map<std::string, mx::array> weights;
  // By name. A buffer that is not here has its initial value.
  std::map<std::string, mx::array> buffers;
};

class Partition {
 public:
  Partition(Session& session, const depute_init_args& args);
  void execute(const depute_execute_args& args);
  void reset();

 private:
  enum class Kind { kTensorOp, kSizeOp, kConstant, kInput, kInputSize, kReadState, kWriteState };
  struct Plan {
    Kind kind;
    const TensorOp* tensor_op = nullptr;
    SizeOp size_op = nullptr;
    std::optional<mx::array> constant = std::nullopt;
    // The last step that reads its tensor.
    size_t needed_until = 0;
  };
  struct Run;

  Plan plan(const Step& step, const depute_host* host);
  void perform(size_t index, Run& run);

  Session& session_;
  Blob blob_;
  std::vector<Plan> plans_;
};

}  // namespace depute::mps
