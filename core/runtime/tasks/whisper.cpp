// Transcribes speech with Whisper, one window at a time. A window starts where the last whole
// segment of the window before it ended.
#include <cmath>

#include "runtime/tasks/search.hpp"

namespace depute::tasks {
namespace {

// The log-mel spectrogram of a whole recording, as one row for each band.
class Spectrogram {
 public:
  Spectrogram(const Task& task, std::vector<float> samples) {
    // The method "preprocess" takes one window's samples, plus half an FFT length on each side.
    const int64_t span = task.bounds("preprocess", 1).second, hop = task.settings.at("hop");
    window = task.settings.at("window");
    if (hop < 1 || window < 1 || window > span / hop)
      fail_damaged("its window does not fit its method");
    const int64_t margin = (span - window * hop) / 2,
                  count = std::max<int64_t>(samples.size(), window * hop);
    recorded_frames = samples.size() / hop;
    samples.resize(count);
    frames = count / hop;
    for (int64_t first = 0; first < frames; first += window) {
      std::vector<float> part(span);
      for (int64_t i = 0; i < span; ++i) {
        const int64_t at = std::abs(first * hop + i - margin),
                      mirrored = std::min(at, 2 * (count - 1) - at);
        if (mirrored >= 0) part[i] = samples[mirrored];
      }
      Values values;
      values.emplace("samples", Array::of(part, {1, span}));
      task.run("preprocess", values);
      const Span<float> levels = values.get("levels").items<float>();
      bands_.resize(levels.size() / window);
      for (size_t band = 0; band < bands_.size(); ++band) {
        const float* row = &levels[band * window];
        bands_[band].insert(bands_[band].end(), row, row + std::min(window, frames - first));
      }
    }
    for (const auto& band : bands_)
      loudest_ = std::max(loudest_, *std::max_element(band.begin(), band.end()));
  }

  // Returns the model's input for the window that starts at frame `first`. Levels are clamped to at
  // most 80 dB below the recording's peak, and then scaled to about -1 to 1.
  Array features(int64_t first) const {
    std::vector<float> scaled(bands_.size() * window);
    for (size_t band = 0; band < bands_.size(); ++band) {
      for (int64_t i = 0; i < std::min(window, frames - first); ++i) {
        scaled[band * window + i] = (std::max(bands_[band][first + i], loudest_ - 8) + 4) / 4;
      }
    }
    return Array::of(scaled, {1, int64_t(bands_.size()), window});
  }

  // `frames` includes the silence that pads a recording to one window.
  int64_t frames, recorded_frames, window;

 private:
  std::vector<std::vector<float>> bands_;
  float loudest_ = -HUGE_VALF;
};

// Returns the tokens for the language and the task. `logits` are those of the decoder's first step.
Ids opening(const Task& task, const Request& request, Span<float> logits) {
  const auto languages = member(task.settings, "languages", std::map<std::string, size_t>());
  const std::string asked =
      request.language ? request.language : member<std::string>(task.settings, "language", "");
  if (languages.empty() && (asked.empty() || asked == "en" || asked == "english")) return {};
  if (!asked.empty() && !languages.count(asked)) {
    fail(DEPUTE_INVALID_ARGUMENT,
         {"the model has no language \"", asked.c_str(), "\". Give ",
          languages.empty() ? "none: it knows only English" : "a code such as \"fr\""});
  }
  size_t language = asked.empty() ? languages.begin()->second : languages.at(asked);
  for (const auto& [name, id] : languages) {
    if (std::max(id, language) >= logits.size()) fail_damaged("a language has no token");
    if (asked.empty() && logits[id] > logits[language]) language = id;
  }
  return {int64_t(language),
          task.settings.at(request.flags & DEPUTE_TRANSLATE ? "translate_id" : "transcribe_id")};
}

// Whisper's timestamp rules. Ids from `zero` on are timestamps, and `zero - 1` is <|notimestamps|>.
// A timestamp opens and closes each segment, and timestamps never decrease.
Rule timing_rule(int64_t zero, int64_t end_of_text, size_t latest_start) {
  return [=](Span<const int64_t> tokens, Span<float> scores) {
    const auto is_time = [=](int64_t token) { return token >= zero; };
    const size_t count = tokens.size();
    const bool after_time = count && is_time(tokens.back());
    const bool has_closed = after_time && count > 1 && !is_time(tokens[count - 2]);
    forbid(scores, zero - 1, zero);
    if (after_time) has_closed ? forbid(scores, 0, end_of_text) : forbid(scores, zero, SIZE_MAX);
    for (const int64_t token : tokens)
      forbid(scores, zero, is_time(token) ? token + !has_closed : 0);
    if (count == 0) forbid(scores, 0, zero), forbid(scores, zero + latest_start + 1, SIZE_MAX);
    // Force a timestamp if all timestamps together are likelier than any single other token.
    const Span<float> others = scores.first(std::min<size_t>(zero, scores.size()));
    float likeliest = -HUGE_VALF;
    for (const float score : others) likeliest = std::max(likeliest, score);
    if (log_sum_exp(scores.from(others.size())) > likeliest) forbid(scores, 0, zero);
  };
}

}  // namespace

Result transcribe_with_whisper(Task& task, const Request& request) {
  const Spectrogram spectrogram(task, prepare_audio(task, request));
  const int64_t zero = task.settings.at("first_time_id").get<uint32_t>();
  const int64_t end_of_text = task.settings.at("generation").at("eos_token_id").at(0);
  const double frame_seconds =
      task.settings.at("hop").get<double>() / task.settings.at("sample_rate").get<double>();
  const bool is_timed =
      request.flags & DEPUTE_TIMESTAMPS || spectrogram.frames > spectrogram.window;
  const Rule rule =
      is_timed ? timing_rule(zero, end_of_text, member<uint32_t>(task.settings, "latest_start", -1))
               : nullptr;
  Result result;
  Ids prompt, all_text_ids;
  for (int64_t first = 0; first < spectrogram.frames;) {
    Values values;
    values.emplace("input_features", spectrogram.features(first));
    run_encoder(task, values);
    if (first == 0) prompt = opening(task, request, values.get("logits").items<float>());
    if (!is_timed) prompt.push_back(zero - 1);
    const Ids tokens = search(task, request, std::move(values), prompt, rule);

    // Timestamps are in units of two frames. `done` is the frame, within this window, at which the
    // last closed segment ended.
    const int64_t length = std::min(spectrogram.window, spectrogram.frames - first);
    int64_t start = 0, done = 0;
    Ids text_ids;
    const auto close_segment = [&](int64_t end) {
      all_text_ids.insert(all_text_ids.end(), text_ids.begin(), text_ids.end());
      result.items.push_back({"", 0, 0, task.decode(text_ids), (first + start) * frame_seconds,
                              (first + end) * frame_seconds});
      text_ids.clear(), done = end;
    };
    for (const int64_t token : tokens) {
      if (token < end_of_text) text_ids.push_back(token);
      if (token < zero || !is_timed) continue;
      if (!text_ids.empty()) close_segment(2 * (token - zero));
      start = 2 * (token - zero);
    }
    // An unclosed segment is left for the next window, unless it is this window's only segment.
    const bool ends_closed = tokens.size() > 1 && tokens.back() >= zero && tokens.end()[-2] < zero;
    const bool is_consumed = ends_closed || done == 0;
    if (is_consumed && !text_ids.empty())
      close_segment(std::max(start, std::min(length, spectrogram.recorded_frames - first)));
    first += is_consumed ? length : done;
  }
  result.text = task.decode(all_text_ids);
  if (!(request.flags & DEPUTE_TIMESTAMPS)) result.items.clear();
  return result;
}

}  // namespace depute::tasks
