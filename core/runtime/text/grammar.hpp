// Constrains generated text to a JSON schema or a grammar. The llguidance library says which tokens
// may come next. It is written in Rust, so it is loaded on first use instead of being built here.
#pragma once

#include <memory>
#include <vector>

#include "runtime/text/failure.hpp"

struct LlgTokenizer;
struct LlgMatcher;

namespace depute::text {

// Sets the path of the llguidance library. This has no effect once the library is loaded.
void set_grammar_library(std::string path);

// A model's tokens, as llguidance indexes them.
class GrammarVocabulary {
 public:
  GrammarVocabulary(const std::string& tokenizer_json, size_t size,
                    const std::vector<int64_t>& stop_tokens);

  const size_t size;
  std::shared_ptr<LlgTokenizer> tokenizer;
};

// Tracks the grammar's state while one text is generated.
class GrammarMatcher {
 public:
  static GrammarMatcher of_schema(const GrammarVocabulary& vocabulary, std::string schema);
  static GrammarMatcher of_grammar(const GrammarVocabulary& vocabulary, const std::string& lark);

  // Sets the logit of each token that cannot come next to -infinity.
  void forbid(Span<float> logits);
  // Consumes a token. Returns whether the text is now complete, so that no token may follow.
  bool accept(int64_t token);

 private:
  GrammarMatcher(const GrammarVocabulary& vocabulary, const char* kind, const std::string& source);
  void check() const;

  std::shared_ptr<LlgMatcher> matcher_;
  std::vector<uint32_t> allowed_;
};

}  // namespace depute::text
