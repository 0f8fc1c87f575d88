// Runs a blob: each call replays its steps into a lazy MLX graph, and evaluates that.
#pragma once

#include <optional>
#include <vector>

#include "session.hpp"

namespace depute::mps {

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
  // Fails unless the host allows these bytes besides the constants.
  void afford(const depute_host* host, uint64_t bytes);
  void perform(size_t index, Run& run);

  Session& session_;
  Blob blob_;
  std::vector<Plan> plans_;
};

}  // namespace depute::mps
