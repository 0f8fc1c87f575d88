// Resizes and crops an image as transformers' image processors do, with Pillow's filters and
// rounding. This is done here and not in the exported model, which would have to reserve memory for
// the largest possible image.
#include <cmath>

#include "runtime/tasks/task.hpp"

namespace depute::tasks {
namespace {

constexpr size_t kMaxSide = 1 << 15;
constexpr int kFractionBits = 22;
// Pillow's numbers for its filters.
enum Filter { kLanczos = 1, kBilinear = 2, kBicubic = 3 };

double weight_at(int filter, double distance) {
  const double x = std::abs(distance), angle = M_PI * x;
  if (filter == kBilinear) return std::max(1 - x, 0.0);
  if (filter == kLanczos)
    return x >= 3 ? 0 : x ? 3 * std::sin(angle) * std::sin(angle / 3) / (angle * angle) : 1;
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

// One dimension: its size before and after resizing, and the part of the result that is kept.
struct Axis {
  int64_t before, after, start = 0, kept = 0;
};

// Resizes the middle dimension of `pixels`, whose sizes are [outer, axis.before, inner].
std::vector<uint8_t> resized(const uint8_t* pixels, size_t outer, Axis axis, size_t inner,
                             int filter) {
  const double scale = static_cast<double>(axis.before) / axis.after,
               stretch = std::max(scale, 1.0);
  const double reach = stretch * (filter == kLanczos ? 3 : filter == kBilinear ? 1 : 2);
  std::vector<uint8_t> result(outer * axis.kept * inner);
  for (int64_t i = 0; i < axis.kept; ++i) {
    const double centre = (axis.start + i + 0.5) * scale;
    const int64_t first = std::max<int64_t>(centre - reach + 0.5, 0);
    const int64_t end = std::min<int64_t>(centre + reach + 0.5, axis.before);
    double total = 0;
    for (int64_t k = first; k < end; ++k) total += weight_at(filter, (k - centre + 0.5) / stretch);
    std::vector<int32_t> weights;
    for (int64_t k = first; k < end; ++k) {
      weights.push_back(std::lround(weight_at(filter, (k - centre + 0.5) / stretch) / total *
                                    (1 << kFractionBits)));
    }
    for (size_t row = 0; row < outer; ++row) {
      const uint8_t* source = pixels + (row * axis.before + first) * inner;
      for (size_t j = 0; j < inner; ++j) {
        int32_t sum = 1 << (kFractionBits - 1);
        for (size_t k = 0; k < weights.size(); ++k) sum += weights[k] * source[k * inner + j];
        result[(row * axis.kept + i) * inner + j] = std::clamp(sum >> kFractionBits, 0, 255);
      }
    }
  }
  return result;
}

int64_t side(const Json& json) {
  const int64_t size = json;
  if (size < 1 || size > static_cast<int64_t>(kMaxSide))
    fail_damaged("an image size is out of range");
  return size;
}

// Resizes with the aspect ratio kept. The shorter side becomes the setting "shortest", or less if
// the longer side would then exceed the setting "longest".
void keep_proportions(const Json& settings, Axis& shorter, Axis& longer) {
  double exact = side(settings.at("shortest"));
  if (settings.contains("longest")) {
    exact = std::min(exact, 1.0 * side(settings.at("longest")) * shorter.before / longer.before);
  }
  shorter.after = std::max<int64_t>(std::nearbyint(exact), 1);
  longer.after =
      shorter.after == shorter.before ? longer.before : exact * longer.before / shorter.before;
}

}  // namespace

Values prepare_image(const Task& task, const Request& request) {
  if (!request.width || !request.height || std::max(request.width, request.height) > kMaxSide) {
    fail(DEPUTE_INVALID_ARGUMENT, {"the image is ", request.width, " by ", request.height,
                                   " pixels, but each side must be from 1 to ", kMaxSide});
  }
  const Json& settings = task.settings.at("image");
  Axis axes[2] = {{static_cast<int64_t>(request.height), 0},
                  {static_cast<int64_t>(request.width), 0}};
  auto& [rows, columns] = axes;
  if (settings.contains("size")) {
    rows.after = side(settings.at("size").at(0)), columns.after = side(settings.at("size").at(1));
  } else {
    const bool is_wide = rows.before <= columns.before;
    keep_proportions(settings, axes[!is_wide], axes[is_wide]);
  }
  for (const int dim : {0, 1}) {
    Axis& axis = axes[dim];
    axis.kept = settings.contains("crop") ? side(settings.at("crop").at(dim)) : axis.after;
    const auto [least, most] = task.bounds("preprocess", 1 + dim);
    if (axis.kept > axis.after || axis.kept < least || axis.kept > most) {
      fail(DEPUTE_INVALID_ARGUMENT,
           {"the image is ", request.width, " by ", request.height,
            " pixels, which is too narrow for this model. Crop or pad it"});
    }
    // transformers rounds a crop's margin down, and torchvision rounds it to even.
    const double margin = (axis.after - axis.kept) / 2.0;
    axis.start = member(settings, "rounds_margin", false) ? std::nearbyint(margin) : margin;
  }
  const int filter = settings.at("filter");
  // The horizontal and the vertical pass each round to 8 bits, so their order affects the result.
  // Choose the order as Pillow 13 and later do.
  const int64_t fewer_rows = rows.before - rows.after;
  std::vector<uint8_t> pixels;
  if (fewer_rows > 0 && fewer_rows > 2 * (columns.before - columns.after)) {
    pixels = resized(request.pixels, 1, rows, 3 * columns.before, filter);
    pixels = resized(pixels.data(), rows.kept, columns, 3, filter);
  } else {
    pixels = resized(request.pixels, rows.before, columns, 3, filter);
    pixels = resized(pixels.data(), 1, rows, 3 * columns.kept, filter);
  }
  Values values;
  values.emplace("pixels", Array::of(pixels, {1, rows.kept, columns.kept, 3}));
  task.run("preprocess", values);
  return values;
}

}  // namespace depute::tasks
