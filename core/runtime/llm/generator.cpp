// Implements the C API for generating tokens with a language model (generate.h).
#include "runtime/llm/generator.hpp"

#include <set>

using namespace depute;

namespace {

// Allows one generator per module, since a second would silently overwrite the first one's state.
bool set_claimed(const depute_module* module, bool claimed) {
  static auto& modules = *new std::set<const depute_module*>;
  const std::lock_guard lock(process_mutex());
  return claimed ? modules.insert(module).second : modules.erase(module);
}

// Guesses the next tokens by prompt lookup: finds an earlier occurrence of the text's last tokens,
// and returns what followed it. The longest match wins, and among equals the latest. A match of one
// token is too weak a hint, and is ignored.
TokenIds looked_up(TokenIds text, size_t most) {
  constexpr size_t kShortest = 2, kLongest = 8;
  size_t best = 0, best_length = kShortest;
  for (size_t end = 1; end < text.size(); ++end) {
    size_t length = 0;
    while (length < std::min(end, kLongest) &&
           text[end - 1 - length] == text[text.size() - 1 - length]) {
      ++length;
    }
    if (length >= best_length) best = end, best_length = length;
  }
  // A short match is often wrong, so it gets few guesses.
  return best ? text.from(best).first(std::min({most, best_length - 1, text.size() - best}))
              : TokenIds();
}

}  // namespace

depute_generator::~depute_generator() {
  if (module_) set_claimed(module_, false);
}

Status depute_generator::open(depute_module* module) {
  if (!module) return refuse({"the module is null"});
  DEPUTE_TRY(model.open(module));
  if (!set_claimed(module, true)) {
    return refuse({"the module already has a generator; free that, or load the file again"});
  }
  module_ = module;
  return {};
}

Status depute_generator::check_settings(const depute_sampling& s) const {
  const auto within = [](double x, double most) { return x >= 0 && x <= most; };
  if (!within(s.temperature, 1e6) || !within(s.repetition_penalty, 1e6) || !within(s.top_p, 1)) {
    return refuse({"the temperature is ", s.temperature, ", the repetition penalty ",
                   s.repetition_penalty, " and top-p ", s.top_p,
                   "; each must be from 0, and top-p at most 1"});
  }
  if (const size_t most = (model.context() - 1) / 2; s.sinks > most) {
    return refuse(
        {"there are ", s.sinks, " sinks; a context of ", model.context(), " allows ", most});
  }
  if ((s.draft || s.prompt_lookup) && !model.max_guesses()) {
    return refuse(
        {"this file cannot check guessed tokens. That needs dynamic shapes, a model with "
         "no recurrent state, and the method recent_logits. Generate without a draft or "
         "lookup, or export it again"});
  }
  if (s.draft == this) return refuse({"a model cannot be its own draft. Load a smaller model"});
  return {};
}

void depute_generator::drop_tokens(size_t count) {
  seen_ = text_;
  if (count) seen_.erase(seen_.begin() + settings_.sinks, seen_.begin() + settings_.sinks + count);
}

Status depute_generator::feed(TokenIds text, const depute_sampling& settings) {
  DEPUTE_TRY(check_settings(settings));
  if (text.empty()) return refuse({"the prompt is empty; give at least one token"});
  for (int64_t token : text) {
    if (model.takes(token)) continue;
    return refuse({"the prompt has the token ", token, ", but the model's are 0 to ",
                   model.vocabulary() - 1});
  }
  const size_t common = common_prefix(text, {text_.data(), text_.size()});
  if (const size_t count = text.size() - (settings.sinks ? common : 0); count > model.context()) {
    return refuse({"the prompt has ", count, " tokens, but the context holds ", model.context(),
                   ". Shorten it, or export with a larger --context"});
  }
  // Tokens evicted from a full context stay evicted if the new prompt has the same prefix.
  const size_t dropped = text_.size() - seen_.size();
  const bool stay_dropped = settings.sinks == settings_.sinks &&
                            std::min(common, text.size() - 1) >= settings.sinks + dropped;
  text_.assign(text.begin(), text.end());
  sampler_.start(settings_ = settings);
  drop_tokens(stay_dropped ? dropped : 0);
  model.forget_logits();
  stopped_ = false, is_prompt_ = true;
  return {};
}

Status depute_generator::guess(std::vector<int64_t>& guesses) {
  const size_t most = model.max_guesses();
  if (settings_.prompt_lookup) {
    const TokenIds found = looked_up(seen(), most);
    guesses.assign(found.begin(), found.end());
  }
  // If the draft model refuses the text, as when it is too long, go on without guesses.
  depute_generator* draft = settings_.draft;
  if (!guesses.empty() || !draft || !draft->feed(seen(), {}).ok()) return {};
  for (int64_t token = 0; guesses.size() < most; guesses.push_back(token)) {
    DEPUTE_TRY(draft->next(token));
    if (!model.takes(token)) break;
  }
  return {};
}

Status depute_generator::next(int64_t& token) {
  if (text_.empty()) return refuse({"there is no prompt; feed one first"});
  const bool full = seen_.size() > model.context();
  if (stopped_ || (full && !settings_.sinks)) {
    token = stopped_ ? DEPUTE_STOPPED : DEPUTE_CONTEXT_FULL;
    return {};
  }
  // The context is full, so drop the oldest tokens, except the first `sinks` (the attention sinks).
  // Cached keys depend on their positions, in ways that differ between models, so the tokens that
  // are kept must be run again.
  if (full) {
    const size_t window = model.context() - settings_.sinks;
    drop_tokens(text_.size() - settings_.sinks - std::clamp(pending(), window / 2, window));
  }
  if (!model.knows(seen())) {
    std::vector<int64_t> guesses;
    if (!is_prompt_) DEPUTE_TRY(guess(guesses));
    DEPUTE_TRY(model.run(seen(), {guesses.data(), guesses.size()}, is_prompt_));
  }
  is_prompt_ = false;
  const Span<const float> logits = model.logits_after(seen());
  logits_.assign(logits.begin(), logits.end());
  if (settings_.adjust_logits &&
      settings_.adjust_logits(settings_.user_data, logits_.data(), logits_.size(), text_.data(),
                              text_.size())) {
    return last_error.fail(DEPUTE_CANCELLED, {"the hook on the logits ended the generation"});
  }
  const std::optional<int64_t> picked = sampler_.pick(logits_, text_);
  if (!picked) {
    return last_error.fail(
        DEPUTE_BACKEND_FAILED,
        {settings_.adjust_logits ? "the hook or grammar allows no token, or " : "",
         "the model's scores hold NaN or infinity; export it in a wider type"});
  }
  const std::vector<int64_t>& stops = model.stop_tokens();
  stopped_ = !settings_.ignore_stop && std::count(stops.begin(), stops.end(), *picked);
  text_.push_back(*picked), seen_.push_back(*picked);
  token = stopped_ ? int64_t{DEPUTE_STOPPED} : *picked;
  return {};
}

depute_status depute_generator_create(depute_module* module, depute_generator** generator) {
  return without_exceptions([&] {
    if (!generator) return refuse({"there is nowhere to put the generator"});
    *generator = nullptr;
    auto created = std::make_unique<depute_generator>();
    DEPUTE_TRY(created->open(module));
    *generator = created.release();
    return Status{};
  });
}

void depute_generator_free(depute_generator* generator) { delete generator; }

depute_status depute_generator_feed(depute_generator* generator, const int64_t* tokens,
                                    size_t count, const depute_sampling* given) {
  return without_exceptions([&] {
    if (!generator || (count && !tokens)) return refuse({"the generator or its prompt is null"});
    depute_sampling settings;
    DEPUTE_TRY(read_struct(given, "sampling's", settings));
    return generator->feed({tokens, count}, settings);
  });
}

depute_status depute_generator_next(depute_generator* generator, int64_t* token) {
  return without_exceptions([&] {
    return generator && token ? generator->next(*token)
                              : refuse({"the generator or token is null"});
  });
}

size_t depute_generator_pending(const depute_generator* generator) {
  return generator ? generator->pending() : 0;
}

depute_status depute_generator_save(const depute_generator* generator, const char* path,
                                    const char* note) {
  return without_exceptions([&] {
    return generator && path ? generator->model.save(path, note ? note : "")
                             : refuse({"the generator or path is null"});
  });
}

depute_status depute_generator_restore(depute_generator* generator, const char* path,
                                       const char** note) {
  return without_exceptions([&] {
    if (!generator || !path) return refuse({"the generator or path is null"});
    DEPUTE_TRY(generator->model.restore(path, generator->note));
    if (note) *note = generator->note.c_str();
    return Status{};
  });
}
