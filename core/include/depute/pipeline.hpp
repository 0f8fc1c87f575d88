// The C++17 API for task pipelines: a thin layer over pipeline.h that throws on failure.
#pragma once

#include "depute/module.hpp"
#include "depute/pipeline.h"

namespace depute {
inline namespace v1 {

// Runs a model with its pre- and post-processing. A result is valid until the next call. Each call
// fills in the input fields of `settings`. The caller may set its other fields, such as `top_k`.
class Pipeline {
 public:
  explicit Pipeline(const std::string& path, const depute_load_options* options = nullptr)
      : module_(path, options) {
    depute_pipeline* pipeline = nullptr;
    check(depute_pipeline_create(module_.handle(), &pipeline));
    pipeline_.reset(pipeline);
  }

  std::string task() const { return depute_pipeline_task(pipeline_.get()); }

  const depute_result& text(const std::string& text, depute_request settings = {}) {
    settings.text = text.c_str();
    return run(settings);
  }
  const depute_result& chat(const std::vector<depute_message>& messages,
                            depute_request settings = {}) {
    settings.messages = messages.data(), settings.message_count = messages.size();
    return run(settings);
  }
  const depute_result& image(const uint8_t* rgb, size_t width, size_t height,
                             depute_request settings = {}) {
    settings.pixels = rgb, settings.width = width, settings.height = height;
    return run(settings);
  }
  const depute_result& audio(const std::vector<float>& samples, size_t sample_rate,
                             depute_request settings = {}) {
    settings.samples = samples.data(), settings.sample_count = samples.size();
    settings.sample_rate = sample_rate;
    return run(settings);
  }

  // For `depute_generator_save`, `depute_generator_restore` and `depute_sampling.draft`.
  depute_generator* generator() {
    depute_generator* found = nullptr;
    check(depute_pipeline_generator(pipeline_.get(), &found));
    return found;
  }

 private:
  const depute_result& run(depute_request& request) {
    const depute_result* result = nullptr;
    request.struct_size = sizeof(request);
    check(depute_pipeline_run(pipeline_.get(), &request, &result));
    return *result;
  }

  Module module_;
  std::unique_ptr<depute_pipeline, void (*)(depute_pipeline*)> pipeline_{nullptr,
                                                                         depute_pipeline_free};
};

}  // namespace v1
}  // namespace depute
