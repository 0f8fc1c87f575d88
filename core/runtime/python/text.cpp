// Binds text.h and pipeline.h, for depute.llm and depute.pipeline.
#include "depute/text.h"

#include <pybind11/stl.h>

#include "depute/pipeline.h"
#include "runtime/python/arrays.hpp"
#include "runtime/python/request.hpp"

namespace depute {
namespace {

using Ids = std::vector<int64_t>;

void check_text_call(depute_status status) { check({status}, last_error); }

class PythonTokenizer {
 public:
  explicit PythonTokenizer(const py::capsule& module) {
    depute_tokenizer* made;
    check_text_call(depute_tokenizer_load(module.get_pointer<depute_module>(), &made));
    tokenizer_.reset(made);
  }
  PythonTokenizer(const char* json, const char* chat) {
    depute_tokenizer* made;
    check_text_call(depute_tokenizer_parse(json, chat, &made));
    tokenizer_.reset(made);
  }

  bool can_chat() const { return depute_has_chat_template(tokenizer_.get()); }

  Ids encode(std::string_view text, uint64_t flags) {
    check_text_call(depute_tokenize(tokenizer_.get(), text.data(), text.size(), flags, &tokens_));
    return {tokens_.ids, tokens_.ids + tokens_.count};
  }

  Ids encode_chat(const char* messages) {
    check_text_call(depute_tokenize_chat(tokenizer_.get(), messages, &tokens_));
    return {tokens_.ids, tokens_.ids + tokens_.count};
  }

  std::vector<std::pair<size_t, size_t>> offsets(std::string_view text, uint64_t flags) {
    std::vector<std::pair<size_t, size_t>> ranges(encode(text, flags).size());
    for (size_t i = 0; i < ranges.size(); ++i) ranges[i] = {tokens_.starts[i], tokens_.ends[i]};
    return ranges;
  }

  std::string_view decode(const Ids& ids, uint64_t flags) {
    const char* text;
    size_t size;
    check_text_call(
        depute_detokenize(tokenizer_.get(), ids.data(), ids.size(), flags, &text, &size));
    return {text, size};
  }

  void start_stream(const Ids& prompt) {
    check_text_call(depute_stream_start(tokenizer_.get(), prompt.data(), prompt.size()));
  }

  std::string_view stream(int64_t id) {
    const char* text;
    size_t size;
    check_text_call(depute_stream_next(tokenizer_.get(), id, &text, &size));
    return {text, size};
  }

 private:
  std::unique_ptr<depute_tokenizer, void (*)(depute_tokenizer*)> tokenizer_{nullptr,
                                                                            depute_tokenizer_free};
  depute_tokens tokens_{};
};

class PythonPipeline {
 public:
  explicit PythonPipeline(const py::object& module) {
    depute_pipeline* made;
    auto* handle = py::capsule(module.attr("handle")()).get_pointer<depute_module>();
    check_text_call(depute_pipeline_create(handle, &made));
    pipeline_.reset(made);
  }

  const char* task() const { return depute_pipeline_task(pipeline_.get()); }

  // `fields` are those of a depute_request. Returns (text, items, embedding, classes).
  py::tuple run(const py::kwargs& fields) {
    const PythonRequest request(fields);
    const depute_result* result;
    call_api_unlocked([&] { return depute_pipeline_run(pipeline_.get(), &request, &result); });
    if (result->ending == DEPUTE_ENDED_BY_CONTEXT) {
      raise_error("InputError",
                  "the context filled before the reply ended. Lower max_new_tokens, shorten the "
                  "prompt, or export with a larger --context. depute.llm gives the partial reply");
    }
    py::list items;
    for (const depute_item& x : Span(result->items, result->item_count)) {
      items.append(py::make_tuple(x.label, x.text, x.index, x.score, x.start, x.end,
                                  std::vector(x.box, x.box + 4)));
    }
    return py::make_tuple(result->text, items,
                          Dense<float>(result->embedding_size, result->embedding),
                          Dense<int32_t>(result->class_count, result->classes));
  }

 private:
  std::unique_ptr<depute_pipeline, void (*)(depute_pipeline*)> pipeline_{nullptr,
                                                                         depute_pipeline_free};
};

}  // namespace

void bind_text(py::module_& module) {
  py::class_<PythonTokenizer>(module, "Tokenizer")
      .def(py::init<const py::capsule&>())
      .def(py::init<const char*, const char*>())
      .def("can_chat", &PythonTokenizer::can_chat)
      .def("encode", &PythonTokenizer::encode)
      .def("encode_chat", &PythonTokenizer::encode_chat)
      .def("offsets", &PythonTokenizer::offsets)
      .def("decode", &PythonTokenizer::decode)
      .def("start_stream", &PythonTokenizer::start_stream)
      .def("stream", &PythonTokenizer::stream);
  py::class_<PythonPipeline>(module, "Pipeline")
      .def(py::init<const py::object&>(), py::keep_alive<1, 2>())
      .def("task", &PythonPipeline::task)
      .def("run", &PythonPipeline::run);
}

}  // namespace depute
