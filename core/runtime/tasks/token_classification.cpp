// Labels each token of a text, as for named entities.
#include "runtime/tasks/task.hpp"

namespace depute::tasks {
namespace {

// Strips a label's BIO prefix: "B-PER" begins the entity "PER", and "I-PER" continues it.
std::string entity_of(const std::string& label) {
  return text::starts_with(label, "B-") || text::starts_with(label, "I-") ? label.substr(2) : label;
}

std::vector<Item> grouped(const text::Tokenizer& tokenizer, const std::vector<Item>& tokens) {
  std::vector<Item> groups;
  for (size_t first = 0, end; first < tokens.size(); first = end) {
    Item group = tokens[first];
    group.label = entity_of(group.label);
    text::Strings words = {group.text};
    for (end = first + 1; end < tokens.size() && entity_of(tokens[end].label) == group.label &&
                          !text::starts_with(tokens[end].label, "B-");
         ++end) {
      words.push_back(tokens[end].text), group.score += tokens[end].score,
          group.end = tokens[end].end;
    }
    group.score /= words.size(), group.text = tokenizer.join(words);
    groups.push_back(group);
  }
  return groups;
}

}  // namespace

Result classify_tokens(Task& task, const Request& request) {
  Values values;
  const text::Tokens tokens = prepare_text(task, request, "forward", values);
  task.run("forward", values), task.run("postprocess", values);
  const Span<float> scores = values.get("scores").items<float>();
  const Span<int64_t> labels = values.get("labels").items<int64_t>();
  if (std::min(scores.size(), labels.size()) < tokens.size()) fail_damaged("a token has no label");
  const text::Tokenizer& tokenizer = task.text().tokenizer;
  Result result;
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i].is_frame) continue;
    const auto [start, end] = tokens[i].origin;
    const std::string* spelling = tokenizer.spelling(tokens[i].id);
    const bool is_known =
        spelling && tokens[i].id != member<int64_t>(task.settings, "unknown_id", -1);
    const std::string word =
        is_known ? *spelling : std::string(request.text).substr(start, end - start);
    result.items.push_back({task.label(labels[i]), int64_t(i), scores[i], text::repaired(word),
                            1.0 * start, 1.0 * end});
  }
  if (request.flags & DEPUTE_GROUP_ENTITIES) result.items = grouped(tokenizer, result.items);
  const auto is_outside = [](const Item& item) { return item.label == "O"; };
  result.items.erase(std::remove_if(result.items.begin(), result.items.end(), is_outside),
                     result.items.end());
  return result;
}

}  // namespace depute::tasks
