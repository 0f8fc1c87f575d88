// The types used by drivers: the functions that each run one kind of task, such as classification.
#pragma once

#include "depute/module.hpp"
#include "depute/pipeline.h"
#include "runtime/text/chat.hpp"
#include "runtime/text/grammar.hpp"

namespace depute::tasks {

using text::fail;
using text::Json;
using text::member;
using v1::dtype_of;
using Request = depute_request;

[[noreturn]] inline void fail_damaged(const char* what) {
  fail(DEPUTE_INVALID_FILE, {"the file's task is damaged: ", what, ". Export it again"});
}

// A dense tensor. Its copies share its memory.
class Array {
 public:
  Array(depute_dtype dtype, std::vector<int64_t> sizes);

  template <class T>
  static Array of(const std::vector<T>& items, std::vector<int64_t> sizes) {
    Array array(dtype_of<T>, std::move(sizes));
    return std::copy(items.begin(), items.end(), array.items<T>().begin()), array;
  }

  template <class T>
  Span<T> items() const {
    if (dtype != dtype_of<T>) fail_damaged("a tensor has another dtype");
    return {reinterpret_cast<T*>(data()), size_ / sizeof(T)};
  }
  char* data() const { return data_.get(); }
  size_t bytes() const { return size_; }
  // Returns the given rows of the first dimension.
  Array rows(const std::vector<size_t>& indices) const;

  depute_dtype dtype;
  std::vector<int64_t> sizes;

 private:
  size_t size_;
  std::shared_ptr<char[]> data_;
};

// Tensors by name. `Task::run` reads a method's inputs from here, and stores its outputs here.
struct Values : std::map<std::string, Array> {
  const Array& get(const std::string& name) const;
};

struct Item {
  std::string label;
  int64_t index = 0;
  double score = 0;
  std::string text = {};
  double start = 0, end = 0;
  std::array<double, 4> box = {};
};

struct Result {
  std::string text;
  std::vector<Item> items;
  std::vector<float> embedding;
  std::vector<int32_t> classes;
  depute_ending ending = {};
};

class Task {
 public:
  explicit Task(depute_module* module);

  bool has_method(const char* name) const { return module->executor->find(name); }
  // Runs a method on one sample, which is repeated if the method needs a larger batch.
  void run(const char* method, Values& values) const;
  // The least and the greatest size of one dimension of a method's first input.
  std::pair<int64_t, int64_t> bounds(const char* method, int32_t dim) const;
  std::string label(size_t index) const { return settings.at("labels").at(index); }
  const text::TextModel& text() const;
  // Converts token ids to text, skipping special tokens, and then applies `tidied`.
  std::string decode(const std::vector<int64_t>& ids) const;
  // Applies transformers' clean_up_tokenization_spaces, if the task's settings ask for it.
  std::string tidied(std::string text) const;
  // A language model's generator, which keeps its state between requests.
  depute_generator* generator();

  depute_module* const module;
  const Json settings;
  // A language model caches these two between requests: its vocabulary, as indexed by the grammar
  // library llguidance, and the hash of the last image that it encoded (-1 if none).
  std::optional<text::GrammarVocabulary> grammar_vocabulary;
  int64_t image_digest = -1;

 private:
  std::unique_ptr<text::TextModel> text_;
  std::shared_ptr<depute_generator> generator_;
};

// Each of these turns a request's input into the inputs of the model.
Values prepare_image(const Task& task, const Request& request);
text::Tokens prepare_text(const Task& task, const Request& request, const char* method,
                          Values& values);
// Returns mono audio at the model's sample rate.
std::vector<float> prepare_audio(const Task& task, const Request& request);
// Prepares an image or a text, and runs the model and then `postprocess`.
Values run_whole(const Task& task, const Request& request);

// The drivers. The "driver" in a file's task settings selects one by name.
Result classify(Task& task, const Request& request);
Result classify_tokens(Task& task, const Request& request);
Result continue_text(Task& task, const Request& request);
Result detect_objects(Task& task, const Request& request);
Result embed(Task& task, const Request& request);
Result rewrite_text(Task& task, const Request& request);
Result segment(Task& task, const Request& request);
Result transcribe_with_ctc(Task& task, const Request& request);
Result transcribe_with_whisper(Task& task, const Request& request);

}  // namespace depute::tasks
