// Holds generated text to a JSON schema or a grammar. The llguidance library says which tokens may
// come next. It is written in Rust, so it is loaded when first needed instead of being built here.
#pragma once

#include <memory>
#include <vector>

#include "runtime/text/failure.hpp"

struct LlgTokenizer;
struct LlgMatcher;

namespace depute::text {

// Makes later calls load llguidance from this file, unless they have already loaded it.
void set_grammar_library(std::string path);

// A model's tokens, as llguidance indexes them.
class GrammarVocabulary {
 public:
  GrammarVocabulary(const std::string& tokenizer_json, size_t size,
                    const std::vector<int64_t>& stop_tokens);

  const size_t size;
  std::shared_ptr<LlgTokenizer> tokenizer;
};

// Follows one text through a grammar.
class GrammarMatcher {
 public:
  static GrammarMatcher of_schema(const GrammarVocabulary& vocabulary, std::string schema);
  static GrammarMatcher of_grammar(const GrammarVocabulary& vocabulary, const std::string& lark);

  // Sets the logit of each token that cannot come next to -infinity.
  void forbid(Span<float> logits);
  // Returns whether the text is now whole, and cannot go on.
  bool accept(int64_t token);

 private:
  GrammarMatcher(const GrammarVocabulary& vocabulary, const char* kind, const std::string& source);
  void check() const;

  std::shared_ptr<LlgMatcher> matcher_;
  std::vector<uint32_t> allowed_;
};

}  // namespace depute::text
