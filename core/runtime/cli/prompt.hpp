// depute-run --prompt: prints a language model's reply as it is generated.
#pragma once

#include <cstdio>
#include <optional>

#include "depute/module.hpp"
#include "depute/pipeline.h"

namespace depute {

struct Prompt {
  std::optional<std::string> text, system;
  bool is_raw = false;
  size_t max_tokens = 0;
};

inline void print_reply(const Module& module, const Prompt& prompt) {
  depute_pipeline* made;
  check(depute_pipeline_create(module.handle(), &made));
  const std::unique_ptr<depute_pipeline, void (*)(depute_pipeline*)> pipeline(made,
                                                                              depute_pipeline_free);
  if (std::string(depute_pipeline_task(made)) != "text-generation") {
    throw std::runtime_error("--prompt needs a language model. Use `depute run` for other tasks");
  }
  std::vector<depute_message> messages;
  if (prompt.system) messages.push_back({"system", prompt.system->c_str()});
  if (prompt.system || (!prompt.is_raw && depute_pipeline_can_chat(made))) {
    messages.push_back({"user", prompt.text->c_str()});
  }
  depute_request request{};
  request.struct_size = sizeof(request);
  request.text = prompt.text->c_str(), request.max_tokens = prompt.max_tokens;
  request.messages = messages.data(), request.message_count = messages.size();
  request.on_text = [](void*, const char* text) {
    return std::fputs(text, stdout), std::fflush(stdout);
  };
  const depute_result* result;
  check(depute_pipeline_run(made, &request, &result));
  std::puts("");
}

}  // namespace depute
