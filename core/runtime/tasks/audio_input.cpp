// Mixes audio down to one channel, and converts it to a model's sample rate.
#include <cmath>

#include "runtime/tasks/task.hpp"

namespace depute::tasks {
namespace {

constexpr size_t kMinRate = 1000, kMaxRate = 768'000, kMaxSeconds = 4 * 3600;
// The low-pass filter is a Hann-windowed sinc with `kZeros` zero crossings on each side.
constexpr int kZeros = 32, kStepsPerZero = 512;

std::vector<float> resampled(const std::vector<float>& samples, double from, double to) {
  std::vector<float> filter(kZeros * kStepsPerZero + 2);
  for (size_t i = 0; i < kZeros * kStepsPerZero; ++i) {
    const double angle = M_PI * i / kStepsPerZero;
    filter[i] = (i ? std::sin(angle) / angle : 1) * (1 + std::cos(angle / kZeros)) / 2;
  }
  const double band = 0.97 * std::min(to / from, 1.0);
  std::vector<float> result(std::ceil(samples.size() * to / from));
  for (size_t i = 0; i < result.size(); ++i) {
    const double centre = i * from / to;
    const size_t end = std::min<size_t>(centre + kZeros / band + 1, samples.size());
    double sum = 0;
    for (size_t k = std::max(std::ceil(centre - kZeros / band), 0.0); k < end; ++k) {
      const double tap = std::abs(k - centre) * band * kStepsPerZero;
      const size_t below = tap;
      sum += samples[k] * (filter[below] + (tap - below) * (filter[below + 1] - filter[below]));
    }
    result[i] = sum * band;
  }
  return result;
}

}  // namespace

std::vector<float> prepare_audio(const Task& task, const Request& request) {
  const size_t wanted = task.settings.at("sample_rate"),
               channels = std::max<size_t>(request.channels, 1);
  const size_t rate = request.sample_rate ? request.sample_rate : wanted;
  if (std::min(rate, wanted) < kMinRate || std::max(rate, wanted) > kMaxRate) {
    fail(DEPUTE_INVALID_ARGUMENT,
         {"the sample rate is ", rate, ", but it must be from ", kMinRate, " to ", kMaxRate});
  }
  const size_t count = request.sample_count / channels;
  if (count == 0) fail(DEPUTE_INVALID_ARGUMENT, {"the audio is empty. Give some sound"});
  if (count / rate >= kMaxSeconds)
    fail(DEPUTE_INVALID_ARGUMENT, {"the audio is over 4 hours long. Split it"});
  std::vector<float> mixed(count);
  for (size_t i = 0; i < count * channels; ++i) {
    if (!std::isfinite(request.samples[i]))
      fail(DEPUTE_INVALID_ARGUMENT, {"the audio's sample ", i, " is not finite"});
    mixed[i / channels] += request.samples[i] / channels;
  }
  return rate == wanted ? mixed : resampled(mixed, rate, wanted);
}

}  // namespace depute::tasks
