// Turns a request's text, chat or image into the token ids of a language model's prompt.
#include "runtime/llm/generator.hpp"
#include "runtime/tasks/reply.hpp"

namespace depute::tasks {
namespace {

[[noreturn]] void fail_empty_prompt() {
  fail(DEPUTE_INVALID_ARGUMENT, {"the prompt is empty. Give some text"});
}

std::string messages_as_json(Span<const depute_message> messages) {
  Json all = Json::array();
  for (const auto [role, content] : messages) {
    if (!role || !content || !text::is_utf8(role) || !text::is_utf8(content)) {
      fail(DEPUTE_INVALID_ARGUMENT, {"each message needs a role and a content, in UTF-8"});
    }
    all.push_back({{"role", role}, {"content", content}});
  }
  if (!*messages.back().content) fail_empty_prompt();
  return all.dump();
}

std::vector<int64_t> ids_of(const text::Tokens& tokens) {
  std::vector<int64_t> ids;
  for (const text::Token& token : tokens) ids.push_back(token.id);
  return ids;
}

// Runs the image encoder, and replaces the image's placeholder tokens with ids beyond the end of
// the vocabulary. The model takes such an id modulo the number of image tokens, to select a row of
// the image's embeddings. The ids also depend on the image's hash, so that the KV cache for one
// image is never reused for another.
void see(Task& task, const Request& request, std::vector<int64_t>& ids) {
  const int64_t marker = task.settings.at("image_token_id");
  const int64_t count = task.settings.at("image_token_count").get<uint16_t>();
  if (std::count(ids.begin(), ids.end(), marker) != count) {
    fail(DEPUTE_INVALID_ARGUMENT,
         {"the messages must show the image once. A chat takes one image"});
  }
  Values values = prepare_image(task, request);
  const Array& pixels = values.get("pixels");
  const int64_t digest =
      std::hash<std::string_view>()({pixels.data(), pixels.bytes()}) % (1ull << 45);
  if (std::exchange(task.image_digest, -1) != digest) task.run("see", values);
  task.image_digest = digest;
  int64_t next = task.generator()->model.vocabulary() + digest * count;
  for (int64_t& id : ids) id = id == marker ? next++ : id;
}

}  // namespace

std::vector<int64_t> prompt_of(Task& task, const Request& request) {
  const bool is_chat = request.messages_json || (request.messages && request.message_count);
  if (!is_chat && (request.tools || request.template_variables)) {
    fail(DEPUTE_INVALID_ARGUMENT, {"tools and variables are for the chat template. Give messages"});
  }
  if (request.pixels && !task.has_method("see")) {
    fail(DEPUTE_INVALID_ARGUMENT, {"the model takes no image. Give it only text"});
  }
  if (request.token_count) return {request.tokens, request.tokens + request.token_count};
  if (!is_chat && (!request.text || !*request.text)) fail_empty_prompt();
  const text::TextModel& model = task.text();
  if (!is_chat && !request.pixels) {
    return ids_of(
        model.tokenizer.framed(model.tokenizer.encode(request.text, text::all_of(request.text))));
  }
  const depute_message question = {"user", request.text};
  const std::string messages =
      request.messages_json
          ? request.messages_json
          : messages_as_json(is_chat ? Span(request.messages, request.message_count)
                                     : Span(&question, 1));
  std::vector<int64_t> ids = ids_of(model.chat.encode(
      model.tokenizer,
      {messages, request.tools, request.template_variables, request.pixels != nullptr}));
  if (request.pixels) see(task, request, ids);
  return ids;
}

}  // namespace depute::tasks
