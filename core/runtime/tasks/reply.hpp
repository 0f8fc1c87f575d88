// Reply: the text that a language model generates for one request, a token at a time.
#pragma once

#include "runtime/tasks/task.hpp"
#include "runtime/text/stop_strings.hpp"

namespace depute::tasks {

// Tokenizes a request's text or chat. It runs the model's image encoder, if there is an image.
std::vector<int64_t> prompt_of(Task& task, const Request& request);

class Reply {
 public:
  // Feeds the prompt to the task's generator. An invalid request leaves the generator unchanged.
  Reply(Task& task, const Request& request);
  Reply(const Reply&) = delete;

  // Generates one token, unless the text ends, and returns the text that can now be shown.
  std::string step();

  // 0 until the text has ended.
  depute_ending ending = {};
  size_t prompt_size = 0;
  std::vector<int64_t> tokens;

 private:
  static int adjust_logits(void* self, float* logits, size_t count, const int64_t* text,
                           size_t size);
  // Returns the text that `step` withheld, such as the possible start of a stop string. Call this
  // once the reply has ended.
  std::string held_text();

  depute_generator* const generator_;
  const size_t max_tokens_;
  // The caller's sampling settings. Their `adjust_logits` runs before the grammar masks the logits.
  depute_sampling given_;
  text::StopStrings stops_;
  std::optional<text::GrammarMatcher> matcher_;
  std::optional<text::TextStream> stream_;
};

}  // namespace depute::tasks
