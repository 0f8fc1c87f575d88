// Classifies an image, a text or a pair of texts.
#include <numeric>

#include "runtime/tasks/task.hpp"

namespace depute::tasks {

Result classify(Task& task, const Request& request) {
  const Values values = run_whole(task, request);
  const Span<float> scores =
      values.get(request.flags & DEPUTE_RAW_SCORES ? "logits" : "scores").items<float>();
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return scores[a] > scores[b]; });
  order.resize(std::min(order.size(),
                        request.top_k ? request.top_k : task.settings.at("top_k").get<size_t>()));
  Result result;
  for (const size_t index : order)
    result.items.push_back({task.label(index), int64_t(index), scores[index]});
  return result;
}

}  // namespace depute::tasks
