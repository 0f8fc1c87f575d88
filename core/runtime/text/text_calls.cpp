// Implements text.h.
#include "depute/text.h"
#include "runtime/text/chat.hpp"

using namespace depute::text;

struct depute_tokenizer {
  explicit depute_tokenizer(std::unique_ptr<TextModel> given) : model(std::move(given)) {}

  void give(const Tokens& tokens, depute_tokens* result) {
    ids.clear(), starts.clear(), ends.clear();
    for (const Token& token : tokens) {
      ids.push_back(token.id), starts.push_back(token.origin.start),
          ends.push_back(token.origin.end);
    }
    *result = {ids.size(), ids.data(), starts.data(), ends.data()};
  }

  void give(std::string decoded, const char** result, size_t* size) {
    *result = (text = std::move(decoded)).c_str();
    if (size) *size = text.size();
  }

  std::unique_ptr<TextModel> model;
  std::optional<TextStream> stream;
  std::vector<int64_t> ids;
  std::vector<size_t> starts, ends;
  std::string text;
};

depute_status depute_tokenizer_load(depute_module* module, depute_tokenizer** tokenizer) {
  *tokenizer = nullptr;
  return catching([&] { *tokenizer = new depute_tokenizer(TextModel::of(module)); });
}

depute_status depute_tokenizer_parse(const char* json, const char* chat,
                                     depute_tokenizer** tokenizer) {
  *tokenizer = nullptr;
  return catching([&] {
    *tokenizer = new depute_tokenizer(std::make_unique<TextModel>(json, chat ? chat : "{}"));
  });
}

void depute_tokenizer_free(depute_tokenizer* tokenizer) { delete tokenizer; }

int depute_has_chat_template(const depute_tokenizer* tokenizer) {
  return tokenizer->model->chat.exists();
}

depute_status depute_tokenize(depute_tokenizer* self, const char* text, size_t size, uint64_t flags,
                              depute_tokens* result) {
  return catching([&] {
    const Tokenizer& tokenizer = self->model->tokenizer;
    const std::string_view given(text, size);
    const Tokens tokens = flags & DEPUTE_TEXT_SPECIAL ? tokenizer.encode(given)
                                                      : tokenizer.encode(given, all_of(given));
    self->give(flags & DEPUTE_TEXT_NO_FRAME ? tokens : tokenizer.framed(tokens), result);
  });
}

depute_status depute_tokenize_chat(depute_tokenizer* self, const char* messages,
                                   depute_tokens* result) {
  return catching(
      [&] { self->give(self->model->chat.encode(self->model->tokenizer, {messages}), result); });
}

depute_status depute_detokenize(depute_tokenizer* self, const int64_t* ids, size_t count,
                                uint64_t flags, const char** text, size_t* size) {
  return catching([&] {
    self->give(self->model->tokenizer.decode({ids, ids + count}, flags & DEPUTE_TEXT_SPECIAL), text,
               size);
  });
}

depute_status depute_stream_start(depute_tokenizer* self, const int64_t* prompt, size_t count) {
  return catching(
      [&] { self->stream.emplace(self->model->tokenizer, depute::Span(prompt, count)); });
}

depute_status depute_stream_next(depute_tokenizer* self, int64_t id, const char** text,
                                 size_t* size) {
  if (!self->stream) return depute::refuse({"call depute_stream_start first"}).code;
  return catching([&] { self->give(self->stream->step(id), text, size); });
}
