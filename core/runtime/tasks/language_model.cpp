// Continues a text, or replies in a chat, with the generator of generate.h.
#include "runtime/tasks/task.hpp"

namespace depute::tasks {
namespace {

constexpr size_t kDefaultMaxTokens = 256;

text::Tokens prompt_of(const text::TextModel& model, const Request& request) {
  const char* last =
      request.message_count ? request.messages[request.message_count - 1].content : request.text;
  if (!last || !*last) fail(DEPUTE_INVALID_ARGUMENT, {"the prompt is empty. Give some text"});
  if (!request.message_count)
    return model.tokenizer.framed(model.tokenizer.encode(last, text::all_of(last)));
  std::string messages;
  for (const auto [role, content] : Span(request.messages, request.message_count)) {
    if (!role || !content || !text::is_utf8(role) || !text::is_utf8(content)) {
      fail(DEPUTE_INVALID_ARGUMENT, {"each message needs a role and a content, in UTF-8"});
    }
    messages += messages.empty() ? "[" : ",";
    messages += "{\"role\":" + Json(role).dump() + ",\"content\":" + Json(content).dump() + "}";
  }
  return model.chat.encode(model.tokenizer, messages + "]");
}

}  // namespace

Result continue_text(Task& task, const Request& request) {
  if (!task.generator) {
    depute_generator* generator;
    text::check_call(depute_generator_create(task.module, &generator));
    task.generator.reset(generator, depute_generator_free);
  }
  std::vector<int64_t> ids;
  for (const text::Token& token : prompt_of(task.text(), request)) ids.push_back(token.id);
  text::check_call(
      depute_generator_feed(task.generator.get(), ids.data(), ids.size(), request.sampling));
  text::TextStream stream(task.text().tokenizer, {ids.data(), ids.size()});
  Result result;
  for (size_t left = request.max_tokens ? request.max_tokens : kDefaultMaxTokens; left; --left) {
    int64_t token;
    text::check_call(depute_generator_next(task.generator.get(), &token));
    if (token < 0) break;
    const std::string fragment = stream.step(token);
    result.text += fragment;
    if (request.on_text && !fragment.empty() &&
        request.on_text(request.user_data, fragment.c_str()))
      break;
  }
  return result;
}

}  // namespace depute::tasks
