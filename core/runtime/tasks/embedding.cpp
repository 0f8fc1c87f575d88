// Turns an image or a text into one vector.
#include "runtime/tasks/task.hpp"

namespace depute::tasks {

Result embed(Task& task, const Request& request) {
  const Values values = run_whole(task, request);
  const Span<float> vector = values.get("embedding").items<float>();
  Result result;
  result.embedding.assign(vector.begin(), vector.end());
  return result;
}

}  // namespace depute::tasks
