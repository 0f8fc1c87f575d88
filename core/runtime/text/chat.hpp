// ChatTemplate: turns a conversation into the prompt that a model was trained on.
#pragma once

#include "runtime/text/tokenizer.hpp"

namespace depute::text {

// What a template is rendered with, as JSON.
struct Conversation {
  // An array of objects.
  std::string_view messages;
  // An array and an object. Either may be null.
  const char *tools = nullptr, *variables = nullptr;
  // Whether an image comes with it. Unless a message says where, it starts the user's first one.
  bool has_image = false;
};

class ChatTemplate {
 public:
  // Reads the JSON of the method get_chat_template, which docs/language-models.md describes.
  explicit ChatTemplate(std::string_view json);

  bool exists() const { return !source_.empty(); }
  // Only the template itself can produce special tokens.
  Tokens encode(const Tokenizer& tokenizer, const Conversation& conversation) const;

 private:
  std::string source_, source_for_tools_;
  // For a model that sees: the text that the template writes for an image, what the model takes in
  // its place, and the text before the whole prompt.
  std::string image_marker_, image_text_, prefix_;
  std::map<std::string, std::string> variables_;
};

// Everything that a file stores about text.
struct TextModel {
  TextModel(std::string_view tokenizer_json, std::string_view chat_json)
      : tokenizer(tokenizer_json), chat(chat_json) {}
  static std::unique_ptr<TextModel> of(depute_module* module);

  Tokenizer tokenizer;
  ChatTemplate chat;
};

// Returns the range that makes all of `text` plain for `Tokenizer::encode`.
inline std::vector<Range> all_of(std::string_view text) { return {{0, text.size()}}; }

}  // namespace depute::text
