// Translates, summarizes or otherwise rewrites a text, with an encoder-decoder.
#include "runtime/tasks/search.hpp"

namespace depute::tasks {

Result rewrite_text(Task& task, const Request& request) {
  Values values;
  prepare_text(task, request, "encode", values);
  run_encoder(task, values);
  Result result;
  result.text = task.decode(search(task, request, std::move(values)));
  return result;
}

}  // namespace depute::tasks
