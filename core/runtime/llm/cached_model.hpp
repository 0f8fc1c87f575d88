// CachedModel: computes a language model's next-token logits for any text, running only the tokens
// that its state (such as a KV cache) lacks. docs/language-models.md lists the methods it calls.
#pragma once

#include <string>

#include "runtime/api/api.hpp"
#include "runtime/llm/state_buffers.hpp"

namespace depute {

using TokenIds = Span<const int64_t>;

inline size_t common_prefix(TokenIds a, TokenIds b) {
  return std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
}

class CachedModel {
 public:
  Status open(depute_module* module);

  size_t context() const { return context_; }
  size_t vocabulary() const { return vocabulary_; }
  const std::vector<int64_t>& stop_tokens() const { return stop_tokens_; }
  // Whether this id is a valid input. In a vision model, ids past the vocabulary are image tokens.
  bool takes(int64_t token) const { return token >= 0 && (sees_ || size_t(token) < vocabulary_); }
  // The most speculative tokens that one run can verify, or 0 if the file does not support that.
  size_t max_guesses() const { return recent_rows_ ? recent_rows_ - 1 : 0; }

  // How many of the text's first tokens need not be run again.
  size_t reusable(TokenIds text) const;
  // Whether the last run already computed the logits that follow `text`. That happens when its
  // speculative tokens turn out to be right.
  bool knows(TokenIds text) const;
  void forget_logits() { known_rows_ = 0; }
  // Runs `text`, and then the speculative `guesses`. Some models can undo only a few tokens of
  // their state. For those, if `is_prompt`, this also copies the state near the prompt's end, so
  // that the next prompt can resume from there.
  Status run(TokenIds text, TokenIds guesses, bool is_prompt);
  // Requires `knows(text)`.
  Span<const float> logits_after(TokenIds text) const;

  // state_file.cpp implements these.
  Status save(const char* path, std::string_view note) const;
  Status restore(const char* path, std::string& note);

 private:
  struct Checkpoint {
    Filled filled;
    std::vector<char> bytes;
  };

  Status describe();
  size_t constant(const char* method, size_t otherwise) const;
  bool is_long(size_t length) const { return length > short_context_; }
  bool can_roll_back(size_t count) const;
  Status rewind(size_t count, size_t length);
  void take_checkpoint();
  Status run_chunk(TokenIds tokens);

  depute_module* module_ = nullptr;
  size_t context_ = 0, chunk_ = 0, vocabulary_ = 0, recent_rows_ = 0;
  // A sliding-window KV cache is a ring buffer of `ring_length_` tokens. Once the text is longer
  // than that, at most `max_rollback_` tokens can be undone.
  size_t max_rollback_ = 0, ring_length_ = 0;
  // With LongRoPE, all the cached keys change when a text grows past this length.
  size_t short_context_ = 0;
  bool has_prefill_ = false, sees_ = false;
  // Whether ExecuTorch exported the file, whose methods then take only the first token's position.
  bool is_executorchs_ = false;
  std::vector<int64_t> stop_tokens_;
  StateBuffers buffers_;

  // `cached_` is the tokens in the state. `end_` is one past the highest position written since the
  // state was last emptied, including padding and tokens that were undone.
  std::vector<int64_t> cached_;
  size_t end_ = 0;
  bool cached_is_long_ = false;
  Checkpoint checkpoint_;
  // The logits after each of the last `known_rows_` tokens of `cached_`.
  std::vector<float> logits_;
  size_t known_rows_ = 0;
};

}  // namespace depute
