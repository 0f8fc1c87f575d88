// Finds the objects in an image.
#include "runtime/tasks/task.hpp"

namespace depute::tasks {

Result detect_objects(Task& task, const Request& request) {
  const Values values = run_whole(task, request);
  const Span<float> scores = values.get("scores").items<float>(),
                    boxes = values.get("boxes").items<float>();
  const Span<int64_t> labels = values.get("labels").items<int64_t>();
  if (labels.size() != scores.size() || boxes.size() != 4 * scores.size())
    fail_damaged("the boxes do not match their scores");
  Result result;
  for (size_t i = 0; i < scores.size(); ++i) {
    if (!(scores[i] > (request.threshold ? request.threshold : 0.5))) continue;
    Item& item = result.items.emplace_back(Item{task.label(labels[i]), labels[i], scores[i]});
    // The boxes' corners are fractions of the image's width and height. Convert them to pixels.
    for (size_t k = 0; k < 4; ++k)
      item.box[k] = boxes[4 * i + k] * (k % 2 ? request.height : request.width);
  }
  return result;
}

}  // namespace depute::tasks
