#include "runtime/text/grammar.hpp"

#include "depute/system.hpp"

#include <cmath>

#include "runtime/text/unicode.hpp"

namespace depute::text {
namespace {

constexpr size_t kMaxGrammarBytes = 1 << 20;

// LlgTokenizerInitV2 of llguidance.h.
struct TokenizerSettings {
  size_t struct_size;
  uint32_t vocab_size, tok_eos;
  const void *token_lens, *token_bytes;
  const char* tokenizer_json;
  bool tokenize_assumes_string;
  const void* tokenize_fn;
  bool use_approximate_greedy_tokenize_fn;
  const void *tokenize_user_data, *slices;
  const uint32_t* tok_eos_extra;
  uint32_t tok_eos_extra_count;
};

// Opaque storage for LlgConstraintInit, which only llguidance reads and writes.
struct MatcherSettings {
  alignas(std::max_align_t) char bytes[1024];
};

struct Library {
  LlgTokenizer* (*new_tokenizer)(const TokenizerSettings*, char* error, size_t error_size);
  void (*free_tokenizer)(LlgTokenizer*);
  void (*set_defaults)(MatcherSettings*, const LlgTokenizer*);
  LlgMatcher* (*new_matcher)(const MatcherSettings*, const char* kind, const char* source);
  void (*free_matcher)(LlgMatcher*);
  const char* (*get_error)(LlgMatcher*);
  int32_t (*compute_mask)(LlgMatcher*, uint32_t* mask, size_t mask_bytes);
  int32_t (*consume_token)(LlgMatcher*, uint32_t token);
  bool (*is_stopped)(const LlgMatcher*);
};

std::string& library_path() {
#if defined(_WIN32)
  static auto& path = *new std::string("llguidance.dll");
#elif defined(__APPLE__)
  static auto& path = *new std::string("libllguidance.dylib");
#else
  static auto& path = *new std::string("libllguidance.so");
#endif
  return path;
}

Library load_library() {
  std::unique_lock lock(process_mutex());
  const std::string path = library_path();
  lock.unlock();
  // If this fails to load, `find` searches the program, which may have linked llguidance in.
  const os::Library library(path);
  const std::string why = library.is_loaded() ? path + " is too old" : library.error();
  const auto find = [&](auto& function, const char* name) {
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(
        library.is_loaded() ? library.find(name) : os::Library::find_in_program(name));
    if (function) return;
    fail(DEPUTE_UNAVAILABLE, {"a schema or a grammar needs the library llguidance (", why.c_str(),
                              "). In Python, install depute's extra `grammar`. An app ships it"});
  };
  Library llg;
  find(llg.new_tokenizer, "llg_new_tokenizer_v2");
  find(llg.free_tokenizer, "llg_free_tokenizer");
  find(llg.set_defaults, "llg_constraint_init_set_defaults");
  find(llg.new_matcher, "llg_new_matcher");
  find(llg.free_matcher, "llg_free_matcher");
  find(llg.get_error, "llg_matcher_get_error");
  find(llg.compute_mask, "llg_matcher_compute_mask_into");
  find(llg.consume_token, "llg_matcher_consume_token");
  find(llg.is_stopped, "llg_matcher_is_stopped");
  return llg;
}

const Library& llg() {
  static const Library library = load_library();
  return library;
}

}  // namespace

void set_grammar_library(std::string path) {
  const std::lock_guard lock(process_mutex());
  library_path() = std::move(path);
}

GrammarVocabulary::GrammarVocabulary(const std::string& tokenizer_json, size_t size,
                                     const std::vector<int64_t>& stop_tokens)
    : size(size) {
  if (stop_tokens.empty()) {
    fail(DEPUTE_UNSUPPORTED, {"the model has no stop token, with which to end a grammar's text"});
  }
  const std::vector<uint32_t> stops(stop_tokens.begin(), stop_tokens.end());
  TokenizerSettings settings{};
  settings.struct_size = sizeof(settings), settings.vocab_size = size;
  settings.tokenizer_json = tokenizer_json.c_str();
  settings.tok_eos = stops[0], settings.tok_eos_extra = stops.data() + 1;
  settings.tok_eos_extra_count = stops.size() - 1;
  // Approximate tokenization is enough. llguidance needs exact tokenization only to fast-forward
  // over tokens that the grammar forces, and that feature is not used here.
  settings.use_approximate_greedy_tokenize_fn = true;
  char error[512] = "";
  LlgTokenizer* made = llg().new_tokenizer(&settings, error, sizeof(error));
  if (!made) fail(DEPUTE_UNSUPPORTED, {"llguidance cannot read the model's tokenizer: ", error});
  tokenizer.reset(made, llg().free_tokenizer);
}

GrammarMatcher::GrammarMatcher(const GrammarVocabulary& vocabulary, const char* kind,
                               const std::string& source)
    : allowed_((vocabulary.size + 31) / 32) {
  if (source.size() > kMaxGrammarBytes || !is_utf8(source)) {
    fail(DEPUTE_INVALID_ARGUMENT,
         {"a schema or a grammar must be UTF-8, of at most ", kMaxGrammarBytes, " bytes"});
  }
  MatcherSettings settings;
  llg().set_defaults(&settings, vocabulary.tokenizer.get());
  matcher_.reset(llg().new_matcher(&settings, kind, source.c_str()), llg().free_matcher);
  check();
}

GrammarMatcher GrammarMatcher::of_schema(const GrammarVocabulary& vocabulary, std::string schema) {
  // Limit runs of whitespace, unless the schema has llguidance options ("x-guidance") of its own.
  // Without a limit, a small model may generate nothing but whitespace.
  constexpr char kSpace[] = " \t\r\n",
                 kBound[] = R"("x-guidance":{"whitespace_pattern":"[ \\n]{1,20}"})";
  const size_t brace = schema.find_first_not_of(kSpace);
  if (brace != schema.npos && schema[brace] == '{' &&
      schema.find("\"x-guidance\"") == schema.npos) {
    const bool is_empty = schema.find_first_not_of(kSpace, brace + 1) == schema.find('}');
    schema.insert(brace + 1, std::string(kBound) + (is_empty ? "" : ","));
  }
  return {vocabulary, "json_schema", schema};
}

GrammarMatcher GrammarMatcher::of_grammar(const GrammarVocabulary& vocabulary,
                                          const std::string& lark) {
  return {vocabulary, "lark", lark};
}

void GrammarMatcher::check() const {
  if (const char* error = llg().get_error(matcher_.get())) {
    fail(DEPUTE_INVALID_ARGUMENT, {"the schema or grammar cannot be followed: ", error});
  }
}

void GrammarMatcher::forbid(Span<float> logits) {
  if (llg().compute_mask(matcher_.get(), allowed_.data(), allowed_.size() * sizeof(uint32_t)))
    check();
  for (size_t first = 0; first < logits.size(); first += 32) {
    const uint32_t bits = allowed_[first / 32];
    const size_t count = std::min<size_t>(32, logits.size() - first);
    if (bits == 0) std::fill_n(&logits[first], count, -INFINITY);
    for (uint32_t left = bits ? ~bits : 0; left; left &= left - 1) {
      if (const size_t i = __builtin_ctz(left); i < count) logits[first + i] = -INFINITY;
    }
  }
}

bool GrammarMatcher::accept(int64_t token) {
  if (llg().consume_token(matcher_.get(), token)) check();
  return llg().is_stopped(matcher_.get());
}

}  // namespace depute::text
