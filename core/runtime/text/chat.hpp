// ChatTemplate: turns a conversation into the prompt that a model was trained on.
#pragma once

#include "runtime/text/tokenizer.hpp"

namespace depute::text {

// What a template is rendered with, as JSON.
struct Conversation {
  // A JSON array of message objects.
  std::string_view messages;
  // A JSON array of tools, and a JSON object of extra template variables. Either may be null.
  const char *tools = nullptr, *variables = nullptr;
  // Whether there is an image. If no message has an image part, the image goes at the start of the
  // first user message.
  bool has_image = false;
};

class ChatTemplate {
 public:
  // `json` is what a model file's method get_chat_template returns. See docs/language-models.md.
  explicit ChatTemplate(std::string_view json);

  bool exists() const { return !source_.empty(); }
  // Renders and tokenizes a conversation. Only the template itself can produce special tokens: a
  // special token's text inside a message is tokenized as plain text.
  Tokens encode(const Tokenizer& tokenizer, const Conversation& conversation) const;

 private:
  std::string source_, source_for_tools_;
  // For a vision model: the marker that the template writes for an image, the text that replaces
  // the marker, and the text that precedes the whole prompt.
  std::string image_marker_, image_text_, prefix_;
  std::map<std::string, std::string> variables_;
};

// A model file's tokenizer and chat template.
struct TextModel {
  TextModel(std::string_view tokenizer_json, std::string_view chat_json)
      : tokenizer(tokenizer_json), chat(chat_json) {}
  static std::unique_ptr<TextModel> of(depute_module* module);

  Tokenizer tokenizer;
  ChatTemplate chat;
};

// Returns one range that covers `text`. Pass it to `Tokenizer::encode` as `plain`, so that no part
// of the text becomes a special token.
inline std::vector<Range> all_of(std::string_view text) { return {{0, text.size()}}; }

}  // namespace depute::text
