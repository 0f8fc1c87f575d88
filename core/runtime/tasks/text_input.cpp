// Turns a text, or a pair of texts, into a model's inputs.
#include "runtime/tasks/task.hpp"

namespace depute::tasks {
namespace {

text::Tokens tokens_of(const Task& task, const char* given) {
  const text::Tokens tokens = task.text().tokenizer.encode(given, text::all_of(given));
  bool is_blank = true;
  text::for_each_character(given,
                           [&](int32_t code, size_t, size_t) { is_blank &= text::is_space(code); });
  if (is_blank) fail(DEPUTE_INVALID_ARGUMENT, {"the text is empty. Give some text"});
  return tokens;
}

// Keeps `limit` tokens in all. The longer text is cut first, as in the `tokenizers` library.
void truncate(text::Tokens& first, text::Tokens& second, size_t limit, bool from_left) {
  const auto keep = [=](text::Tokens& tokens, size_t count) {
    if (from_left) tokens.erase(tokens.begin(), tokens.end() - count);
    tokens.resize(count);
  };
  const bool is_first_longer = first.size() > second.size();
  text::Tokens &longer = is_first_longer ? first : second,
               &shorter = is_first_longer ? second : first;
  keep(shorter, std::min(shorter.size(), limit / 2));
  keep(longer, limit - shorter.size());
}

}  // namespace

text::Tokens prepare_text(const Task& task, const Request& request, const char* method,
                          Values& values) {
  if (!request.text) fail(DEPUTE_INVALID_ARGUMENT, {"this task takes no messages. Give a text"});
  const text::Tokenizer& tokenizer = task.text().tokenizer;
  text::Tokens first = tokens_of(task, request.text), second;
  if (request.text_pair) second = tokens_of(task, request.text_pair);
  text::Tokens tokens = tokenizer.framed(first, request.text_pair ? &second : nullptr);
  const auto [least, greatest] = task.bounds(method, 1);
  const size_t most = std::min(greatest, member(task.settings, "max_length", greatest));
  if (tokens.size() > most) {
    const size_t frame = tokens.size() - first.size() - second.size();
    if (!(request.flags & DEPUTE_TRUNCATE) || frame >= most) {
      fail(DEPUTE_INVALID_ARGUMENT,
           {"the text has ", tokens.size(), " tokens, but the model takes at most ", most,
            ". Shorten it, or ask for truncation"});
    }
    truncate(first, second, most - frame, member(task.settings, "truncates_left", false));
    tokens = tokenizer.framed(first, request.text_pair ? &second : nullptr);
  }
  const int64_t length = std::max<int64_t>(tokens.size(), least);
  std::vector<int64_t> ids(length, member<int64_t>(task.settings, "padding_id", 0)), mask(length),
      types(length);
  for (size_t i = 0; i < tokens.size(); ++i)
    ids[i] = tokens[i].id, mask[i] = 1, types[i] = tokens[i].type;
  values.emplace("input_ids", Array::of(ids, {1, length}));
  values.emplace("attention_mask", Array::of(mask, {1, length}));
  values.emplace("token_type_ids", Array::of(types, {1, length}));
  return tokens;
}

}  // namespace depute::tasks
