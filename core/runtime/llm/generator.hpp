// The token generation loop of the C API (generate.h). It picks each token, and decides which
// tokens stay in the model's context.
#pragma once

#include "runtime/llm/cached_model.hpp"
#include "runtime/llm/sampler.hpp"

struct depute_generator {
  ~depute_generator();

  depute::Status open(depute_module* module);
  depute::Status feed(depute::TokenIds text, const depute_sampling& settings);
  depute::Status next(int64_t& token);
  size_t pending() const { return seen_.size() - model.reusable(seen()); }

  depute::CachedModel model;
  // The caller's note from the state file that was last restored.
  std::string note;

 private:
  depute::TokenIds seen() const { return {seen_.data(), seen_.size()}; }
  depute::Status check_settings(const depute_sampling& settings) const;
  void drop_tokens(size_t count);
  depute::Status guess(std::vector<int64_t>& guesses);

  depute_module* module_ = nullptr;
  bool stopped_ = false, is_prompt_ = false;
  depute_sampling settings_ = {};
  depute::Sampler sampler_;
  // `text_` is the whole text, and `seen_` is the part in the model's context. When the context is
  // full, `seen_` keeps its first tokens (the attention sinks) and drops the oldest of the rest.
  std::vector<int64_t> text_, seen_;
  std::vector<float> logits_;
};
