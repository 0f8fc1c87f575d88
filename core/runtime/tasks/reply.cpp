#include "runtime/tasks/reply.hpp"

#include "runtime/llm/generator.hpp"

namespace depute::tasks {
namespace {

constexpr size_t kDefaultMaxTokens = 256;

std::optional<text::GrammarMatcher> matcher_for(Task& task, const Request& request) {
  if (!request.json_schema && !request.grammar) return std::nullopt;
  if (request.json_schema && request.grammar) {
    fail(DEPUTE_INVALID_ARGUMENT, {"give a JSON schema or a grammar, but not both"});
  }
  if (!task.grammar_vocabulary) {
    const CachedModel& model = task.generator()->model;
    task.grammar_vocabulary.emplace(text::string_method(task.module, "get_tokenizer"),
                                    model.vocabulary(), model.stop_tokens());
  }
  return request.grammar
             ? text::GrammarMatcher::of_grammar(*task.grammar_vocabulary, request.grammar)
             : text::GrammarMatcher::of_schema(*task.grammar_vocabulary, request.json_schema);
}

// Returns the given settings, which may be null, with the model's own repetition penalty if they
// have none. If they set no temperature either, the reply should be what the model's generation
// config asks for, so this fails if that config has settings that are not implemented here.
depute_sampling with_models_settings(const Task& task, const depute_sampling* given) {
  depute_sampling sampling;
  text::check_call(read_struct(given, "sampling's", sampling).code);
  sampling.struct_size = sizeof(sampling);
  if (sampling.repetition_penalty || !task.has_method("get_generation_settings")) return sampling;
  const Json settings = Json::parse(text::string_method(task.module, "get_generation_settings"));
  if (const std::string lacking = settings.at("lacking");
      !lacking.empty() && !sampling.temperature) {
    fail(DEPUTE_INVALID_ARGUMENT,
         {"the model's generation config sets ", lacking.c_str(), ", which the pipeline lacks. ",
          "Use depute.llm or `depute generate`, or give a temperature or a repetition penalty"});
  }
  sampling.repetition_penalty = settings.at("repetition_penalty");
  return sampling;
}

}  // namespace

Reply::Reply(Task& task, const Request& request)
    : generator_(task.generator()),
      max_tokens_(request.max_tokens ? request.max_tokens : kDefaultMaxTokens),
      stops_({request.stop, request.stop ? request.stop_count : 0}) {
  text::check_call(read_struct(request.sampling, "sampling's", given_).code);
  const bool needs_text = request.stop_count || request.json_schema || request.grammar;
  const bool decodes = needs_text || task.has_method("get_tokenizer");
  const text::Tokenizer* tokenizer = decodes ? &task.text().tokenizer : nullptr;
  matcher_ = matcher_for(task, request);
  const std::vector<int64_t> prompt = prompt_of(task, request);
  depute_sampling sampling = given_;
  sampling.struct_size = sizeof(sampling);
  if (matcher_) sampling.adjust_logits = adjust_logits, sampling.user_data = this;
  text::check_call(depute_generator_feed(generator_, prompt.data(), prompt.size(), &sampling));
  prompt_size = prompt.size();
  if (tokenizer) stream_.emplace(*tokenizer, TokenIds(prompt.data(), prompt.size()));
}

int Reply::adjust_logits(void* self, float* logits, size_t count, const int64_t* text,
                         size_t size) {
  Reply& reply = *static_cast<Reply*>(self);
  const depute_sampling& given = reply.given_;
  if (given.adjust_logits && given.adjust_logits(given.user_data, logits, count, text, size))
    return 1;
  reply.matcher_->forbid({logits, count});
  return 0;
}

std::string Reply::step() {
  int64_t token;
  text::check_call(generator_->next(token).code);
  if (token < 0) {
    ending = token == DEPUTE_STOPPED ? DEPUTE_ENDED_BY_STOP : DEPUTE_ENDED_BY_CONTEXT;
    return held_text();
  }
  tokens.push_back(token);
  const bool is_complete = matcher_ && matcher_->accept(token);
  const std::string shown =
      stops_.add(stream_ ? stream_->step(token) : std::to_string(token) + " ");
  if (tokens.size() == max_tokens_) ending = DEPUTE_ENDED_BY_LENGTH;
  if (is_complete || stops_.found()) ending = DEPUTE_ENDED_BY_STOP;
  return ending ? shown + held_text() : shown;
}

std::string Reply::held_text() {
  const std::string shown = stream_ && !stops_.found() ? stops_.add(stream_->rest()) : "";
  return shown + stops_.flush();
}

Result continue_text(Task& task, const Request& request) {
  const depute_sampling sampling = with_models_settings(task, request.sampling);
  Request whole = request;
  whole.sampling = &sampling;
  Reply reply(task, whole);
  Result result;
  while (!reply.ending) {
    const std::string fragment = reply.step();
    result.text += fragment;
    if (request.on_text && !fragment.empty() &&
        request.on_text(request.user_data, fragment.c_str())) {
      reply.ending = DEPUTE_ENDED_BY_CALLER;
    }
  }
  result.ending = reply.ending;
  return result;
}

}  // namespace depute::tasks
