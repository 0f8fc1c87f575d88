// Implements pipeline.h.
#include "runtime/tasks/task.hpp"

namespace depute::tasks {
namespace {

using Driver = Result (*)(Task&, const Request&);

// A driver is the function that runs one kind of task. The model file names the driver it needs.
Driver driver_named(const std::string& name) {
  constexpr std::pair<const char*, Driver> kDrivers[] = {
      {"classification", classify},         {"ctc", transcribe_with_ctc},
      {"detection", detect_objects},        {"embedding", embed},
      {"language-model", continue_text},    {"segmentation", segment},
      {"text-to-text", rewrite_text},       {"token-classification", classify_tokens},
      {"whisper", transcribe_with_whisper},
  };
  for (const auto& [known, driver] : kDrivers) {
    if (name == known) return driver;
  }
  fail(DEPUTE_UNSUPPORTED,
       {"this release of depute lacks the task \"", name.c_str(), "\". Upgrade it"});
}

void check_kind(const Task& task, const std::string& name, const Request& request) {
  if (request.text_pair && name != "text-classification") {
    fail(DEPUTE_INVALID_ARGUMENT, {"only text classification takes a pair of texts"});
  }
  // A language model's driver checks its many kinds of prompt itself.
  if (task.settings.at("driver") == "language-model" && !request.samples) return;
  if (request.stop_count || request.json_schema || request.grammar || request.tools) {
    fail(DEPUTE_INVALID_ARGUMENT, {"only a language model takes stop strings, a grammar or tools"});
  }
  const std::string wanted = task.settings.at("input");
  const std::pair<std::string, bool> kinds[] = {
      {"text", request.text || request.messages || request.messages_json},
      {"image", request.pixels},
      {"audio", request.samples}};
  const auto phrase = [](const std::string& kind) {
    return kind == "image" ? "an image" : kind.c_str();
  };
  for (const auto& [kind, is_given] : kinds) {
    if (is_given && kind != wanted) {
      fail(DEPUTE_INVALID_ARGUMENT, {"the file's task, ", name.c_str(), ", takes ", phrase(wanted),
                                     ", but it got ", phrase(kind)});
    }
  }
  if (!kinds[0].second && !kinds[1].second && !kinds[2].second) {
    fail(DEPUTE_INVALID_ARGUMENT, {"the input is empty. Give ", phrase(wanted)});
  }
}

}  // namespace
}  // namespace depute::tasks

struct depute_pipeline {
  explicit depute_pipeline(depute_module* module) : task(module) {}

  depute::tasks::Task task;
  const std::string name = task.settings.at("task");
  const depute::tasks::Driver driver = depute::tasks::driver_named(task.settings.at("driver"));
  // The latest result. `items` and `view` are the C structs that expose it to the caller.
  depute::tasks::Result result;
  std::vector<depute_item> items;
  depute_result view;
};

depute_status depute_pipeline_create(depute_module* module, depute_pipeline** pipeline) {
  *pipeline = nullptr;
  return depute::text::catching([&] { *pipeline = new depute_pipeline(module); });
}

void depute_pipeline_free(depute_pipeline* pipeline) { delete pipeline; }

const char* depute_pipeline_task(const depute_pipeline* pipeline) { return pipeline->name.c_str(); }

int depute_pipeline_can_chat(const depute_pipeline* pipeline) {
  return pipeline->task.has_method("get_tokenizer") && pipeline->task.text().chat.exists();
}

depute_status depute_pipeline_generator(depute_pipeline* pipeline, depute_generator** generator) {
  return depute::text::catching([&] { *generator = pipeline->task.generator(); });
}

depute_status depute_pipeline_run(depute_pipeline* self, const depute_request* given,
                                  const depute_result** view) {
  return depute::text::catching([&] {
    depute_request request;
    depute::text::check_call(depute::read_struct(given, "request's", request).code);
    depute::tasks::check_kind(self->task, self->name, request);
    const depute::tasks::Result& result = self->result = self->driver(self->task, request);
    self->items.clear();
    for (const auto& [label, index, score, text, start, end, box] : result.items) {
      self->items.push_back({label.c_str(),
                             text.c_str(),
                             index,
                             score,
                             start,
                             end,
                             {box[0], box[1], box[2], box[3]}});
    }
    self->view = {result.text.c_str(),     self->items.data(),
                  self->items.size(),      result.embedding.data(),
                  result.embedding.size(), result.classes.data(),
                  result.classes.size(),   result.ending};
    *view = &self->view;
  });
}
