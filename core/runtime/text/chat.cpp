#include "runtime/text/chat.hpp"

#include <random>

#include "runtime/text/template/syntax.hpp"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace depute::text {
namespace {

// Stops messages from injecting special tokens. While the template runs, each special token's text
// in a message is replaced with a random marker, and is later tokenized as plain text.
class Escapes {
 public:
  explicit Escapes(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {
    for (std::random_device random; mark_.size() < 24;) mark_ += std::to_string(random());
  }

  bool has_hidden_any() const { return !spellings_.empty(); }

  jinja::Value hidden(const jinja::Value& value) {
    if (value.kind == jinja::Value::kString) return hidden(value.string());
    if (value.kind != jinja::Value::kList && value.kind != jinja::Value::kDict) return value;
    jinja::List items;
    jinja::Entries entries;
    if (value.kind == jinja::Value::kList) {
      for (const jinja::Value& item : value.items()) items.push_back(hidden(item));
      return items;
    }
    for (const auto& [key, item] : value.entries()) entries.emplace_back(hidden(key), hidden(item));
    return entries;
  }

  // Replaces each marker with the text that it stands for, and appends that range to `plain`.
  std::string restored(std::string_view text, std::vector<Range>& plain) const {
    std::string result;
    for (size_t at; (at = text.find(mark_)) != text.npos;) {
      result += text.substr(0, at);
      text.remove_prefix(at + mark_.size());
      const std::string digits(text.substr(0, kDigits));
      const size_t index = std::strtoul(digits.c_str(), nullptr, 10) - kFirstNumber;
      if (index >= spellings_.size()) continue;
      plain.push_back({result.size(), result.size() + spellings_[index].size()});
      check_growth((result += spellings_[index]).size());
      text.remove_prefix(digits.size());
    }
    return result.append(text);
  }

 private:
  static constexpr size_t kFirstNumber = 100'000'000, kDigits = 9;

  std::string hidden(const std::string& text) {
    std::string result;
    size_t done = 0;
    for (const auto [start, end] : tokenizer_.find_special(text)) {
      result += text.substr(done, start - done) + mark_ +
                std::to_string(kFirstNumber + spellings_.size());
      jinja::spend(2 * jinja::kWorkPerStep);
      spellings_.push_back(text.substr(start, (done = end) - start));
    }
    return result.append(text, done);
  }

  const Tokenizer& tokenizer_;
  std::string mark_;
  Strings spellings_;
};

jinja::Value parsed(std::string_view json, const char* what, jinja::Value::Kind kind) {
  if (json.size() > kMaxTextBytes) {
    fail(DEPUTE_INVALID_ARGUMENT, {"the ", what, " have over ", kMaxTextBytes, " bytes"});
  }
  const jinja::Value value = Json::accept(json) ? jinja::from_json(json) : jinja::Value();
  if (value.kind == kind) return value;
  fail(DEPUTE_INVALID_ARGUMENT,
       {"the ", what, " are not a JSON ", kind == jinja::Value::kList ? "array" : "object"});
}

// Converts each message's content to the list of text and image parts that vision templates take.
jinja::Value in_parts(const jinja::Value& messages, bool has_image) {
  jinja::List result = messages.items();
  const jinja::Value image = jinja::Entries{{"type", "image"}};
  size_t images = 0;
  for (const jinja::Value& message : result) {
    if (message.at("content").kind != jinja::Value::kList) continue;
    for (const jinja::Value& part : message.at("content").items())
      images += part.at("type") == "image";
  }
  if (images > has_image) {
    fail(DEPUTE_INVALID_ARGUMENT, {"the messages show ", images, " images, but ", int(has_image),
                                   " was given. A chat takes one image"});
  }
  for (jinja::Value& message : result) {
    const jinja::Value content = message.at("content");
    const jinja::Value text = jinja::Entries{{"type", "text"}, {"text", content}};
    jinja::List parts = content.kind == jinja::Value::kList ? content.items() : jinja::List{text};
    if (images < has_image && message.at("role") == "user")
      parts.insert(parts.begin(), image), ++images;
    jinja::Entries entries = message.entries();
    jinja::set_entry(entries, "content", parts);
    message = entries;
  }
  return result;
}

// Refuses the keywords that transformers' apply_chat_template acts on, and does not pass on.
void check_variable(const jinja::Value& name, const jinja::Value& value) {
  for (const char* keyword : {"continue_final_message", "chat_template", "truncation", "padding"}) {
    if (name == keyword && value.is_true()) {
      fail(DEPUTE_UNSUPPORTED, {keyword,
                                " is not a template variable, and is not supported. "
                                "Apply the template yourself, and give the text or the tokens"});
    }
  }
}

// The special tokens in a text, each followed by a zero byte, except those in the `plain` ranges.
std::string special_tokens(const Tokenizer& tokenizer, std::string_view text,
                           const std::vector<Range>& plain) {
  std::string found;
  for (const auto [start, end] : tokenizer.find_special(text)) {
    if (!overlaps(plain, {start, end})) found.append(text, start, end - start) += '\0';
  }
  return found;
}

}  // namespace

ChatTemplate::ChatTemplate(std::string_view source) {
  const Json json = Json::parse(source);
  const auto text = [&](const char* key) { return member<std::string>(json, key, ""); };
  source_ = text("template"), source_for_tools_ = member(json, "tool_template", source_);
  image_marker_ = text("image_marker"), image_text_ = text("image_text"), prefix_ = text("prefix");
  variables_ = member(json, "variables", variables_);
}

Tokens ChatTemplate::encode(const Tokenizer& tokenizer, const Conversation& given) const {
  if (!exists())
    fail(DEPUTE_INVALID_ARGUMENT, {"the model has no chat template. Give it a plain prompt"});
  const std::string& source = given.tools ? source_for_tools_ : source_;
  if (given.tools && source.find("tools") == source.npos) {
    fail(DEPUTE_INVALID_ARGUMENT,
         {"the model's chat template has no place for tools. Describe them in a system message"});
  }
  jinja::work_left = jinja::kMaxWork;
  Escapes escapes(tokenizer);
  jinja::Value messages = parsed(given.messages, "messages", jinja::Value::kList);
  if (!image_marker_.empty()) messages = in_parts(messages, given.has_image);
  const jinja::Value tools =
      given.tools ? parsed(given.tools, "tools", jinja::Value::kList) : nullptr;
  jinja::Entries own = {{"messages", messages},
                        {"tools", tools},
                        {"documents", nullptr},
                        {"add_generation_prompt", true}};
  const jinja::Value more =
      parsed(given.variables ? given.variables : "{}", "variables", jinja::Value::kDict);
  for (const auto& [name, value] : more.entries()) {
    check_variable(name, value);
    jinja::set_entry(own, name, value);
  }
  const auto rendered = [&](bool hides) {
    jinja::Entries variables(variables_.begin(), variables_.end());
    for (const auto& [name, value] : own)
      jinja::set_entry(variables, name, hides ? escapes.hidden(value) : value);
    const std::string text = prefix_ + render(jinja::parse(source), variables);
    return image_marker_.empty() ? text : replaced(text, image_marker_, image_text_);
  };
  std::vector<Range> plain;
  const std::string prompt = escapes.restored(rendered(true), plain);
  if (!escapes.has_hidden_any()) return tokenizer.encode(prompt, plain);

  // A template may look for a special token in a message, such as to drop a model's reasoning, and
  // the markers defeat that. Its true output is safe if the messages add no special token to it.
  jinja::work_left = jinja::kMaxWork;
  const std::string unprotected = rendered(false);
  if (unprotected == prompt) return tokenizer.encode(prompt, plain);
  if (special_tokens(tokenizer, unprotected, {}) == special_tokens(tokenizer, prompt, plain)) {
    return tokenizer.encode(unprotected, {});
  }
  fail(DEPUTE_INVALID_ARGUMENT,
       {"a message has the text of a special token, which the chat template acts on. Remove that "
        "text, or apply the template yourself and give the result as the prompt"});
}

std::unique_ptr<TextModel> TextModel::of(depute_module* module) {
  if (!module) fail(DEPUTE_INVALID_ARGUMENT, {"the module is null"});
  if (!module->executor->find("get_tokenizer")) {
    fail(DEPUTE_INVALID_FILE, {"the file has no tokenizer. Give token ids, or export it with one"});
  }
  const bool has_chat = module->executor->find("get_chat_template");
  auto model =
      std::make_unique<TextModel>(string_method(module, "get_tokenizer"),
                                  has_chat ? string_method(module, "get_chat_template") : "{}");
#ifdef __GLIBC__
  // Parsing briefly needs several times the memory that the tokenizer keeps. Make glibc return the
  // freed memory to the system.
  malloc_trim(0);
#endif
  return model;
}

}  // namespace depute::text
