// Generates the tokens of an encoder-decoder, greedily or by beam search, as transformers does.
//
// The method `encode` runs the encoder and the decoder's first step. `decode` runs one more step
// for each beam. Both give `logits`, and a KV cache in tensors whose names start with "past".
#pragma once

#include "runtime/tasks/task.hpp"

namespace depute::tasks {

using Ids = std::vector<int64_t>;
// A callback that forbids tokens by setting their scores to -inf. `generated` excludes the prompt.
using Rule = std::function<void(Span<const int64_t> generated, Span<float> scores)>;

void run_encoder(const Task& task, Values& values);
// Decodes after `run_encoder`. `prompt` holds the tokens forced after the decoder's start token.
// Returns the generated tokens, without the end-of-sequence token.
Ids search(const Task& task, const Request& request, Values values, Ids prompt = {},
           const Rule& rule = {});

inline void forbid(Span<float> scores, size_t first, size_t end) {
  for (size_t id = first; id < std::min(end, scores.size()); ++id) scores[id] = -HUGE_VALF;
}
float log_sum_exp(Span<const float> scores);

}  // namespace depute::tasks
