// ChatTemplate: turns a conversation into the prompt that a model was trained on.
#pragma once

#include "runtime/text/tokenizer.hpp"

namespace depute::text {

class ChatTemplate {
 public:
  // Reads {"template": TEXT or null, "variables": {NAME: TEXT}}.
  explicit ChatTemplate(std::string_view json);

  bool exists() const { return !source_.empty(); }
  // `messages` is a JSON array of objects. Only the template itself can produce special tokens.
  Tokens encode(const Tokenizer& tokenizer, std::string_view messages) const;

 private:
  std::string source_;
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
