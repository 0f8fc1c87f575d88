// Gives each pixel of an image a label. The logits are upsampled bilinearly one row at a time,
// because upsampling them all at once could take gigabytes.
#include <set>

#include "runtime/tasks/task.hpp"

namespace depute::tasks {
namespace {

// The two logits that a pixel lies between, along one dimension, and the weight of the second.
struct Between {
  size_t first, second;
  float weight;

  Between(size_t pixel, size_t pixels, size_t logits) {
    const float coord = std::max(static_cast<float>(logits) / pixels * (pixel + 0.5f) - 0.5f, 0.0f);
    first = std::min<size_t>(coord, logits - 1), second = std::min(first + 1, logits - 1);
    weight = coord - first;
  }
  float mix(const float* values, size_t stride) const {
    return (1 - weight) * values[first * stride] + weight * values[second * stride];
  }
};

}  // namespace

Result segment(Task& task, const Request& request) {
  Values values = prepare_image(task, request);
  task.run("forward", values);
  const Array& logits = values.get("logits");
  if (logits.sizes.size() != 4 || !logits.bytes()) fail_damaged("the logits are not an image");
  const size_t labels = logits.sizes[1], rows = logits.sizes[2], columns = logits.sizes[3];
  const float* planes = logits.items<float>().data();
  std::vector<float> row(columns * labels), scores(labels);
  Result result;
  for (size_t y = 0; y < request.height; ++y) {
    const Between down(y, request.height, rows);
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = down.mix(planes + i % labels * rows * columns + i / labels, columns);
    }
    for (size_t x = 0; x < request.width; ++x) {
      const Between across(x, request.width, columns);
      for (size_t label = 0; label < labels; ++label)
        scores[label] = across.mix(&row[label], labels);
      result.classes.push_back(std::max_element(scores.begin(), scores.end()) - scores.begin());
    }
  }
  for (const int32_t index : std::set(result.classes.begin(), result.classes.end())) {
    result.items.push_back({task.label(index), index});
  }
  return result;
}

}  // namespace depute::tasks
