// Transcribes speech by greedy CTC decoding: the model gives a token or a blank for each frame.
#include "runtime/tasks/task.hpp"

namespace depute::tasks {

Result transcribe_with_ctc(Task& task, const Request& request) {
  if (request.language || request.flags & (DEPUTE_TIMESTAMPS | DEPUTE_TRANSLATE)) {
    fail(DEPUTE_INVALID_ARGUMENT,
         {"only Whisper takes a language, translates or gives timestamps"});
  }
  const std::vector<float> samples = prepare_audio(task, request);
  const auto [least, most] = task.bounds("preprocess", 1);
  const int64_t count = samples.size();
  if (const double rate = task.settings.at("sample_rate"); count < least || count > most) {
    fail(DEPUTE_INVALID_ARGUMENT,
         {"the audio lasts ", count / rate, " seconds, but the file takes from ", least / rate,
          " to ", most / rate, ". Split it, or export with another --length"});
  }
  Values values;
  values.emplace("samples", Array::of(samples, {1, count}));
  for (const char* method : {"preprocess", "forward", "postprocess"}) task.run(method, values);
  std::string text;
  int64_t previous = -1;
  for (const int64_t token : values.get("labels").items<int64_t>()) {
    if (std::exchange(previous, token) != token) text += task.label(token);
  }
  Result result;
  text.erase(text.find_last_not_of(' ') + 1).erase(0, text.find_first_not_of(' '));
  result.text = task.tidied(text);
  return result;
}

}  // namespace depute::tasks
