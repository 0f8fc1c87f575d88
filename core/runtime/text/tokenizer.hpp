// Tokenizer: converts between text and token ids, as a tokenizer.json describes.
#pragma once

#include <optional>

#include "runtime/text/steps.hpp"

namespace depute::text {

struct Token {
  int64_t id;
  // The "token type", which tells the two texts of a pair apart.
  int64_t type;
  // The token's byte offsets. They are empty for a token that `framed` added, such as [CLS].
  Origin origin;
  bool is_frame;
};

using Tokens = std::vector<Token>;

class Tokenizer {
 public:
  explicit Tokenizer(std::string_view json);
  Tokenizer(const Tokenizer&) = delete;

  // The text of a special token encodes as that token, unless it overlaps a `plain` range.
  Tokens encode(std::string_view text, const std::vector<Range>& plain = {}) const;
  // Adds the tokens that the model expects around one text or a pair.
  Tokens framed(const Tokens& first, const Tokens* second = nullptr) const;
  std::string decode(const std::vector<int64_t>& ids, bool keeps_special) const;
  // Decodes tokens that are given as their vocabulary strings.
  std::string join(Strings tokens) const { return decoder_(std::move(tokens))[0]; }

  // Returns a token's string in the vocabulary, or null.
  const std::string* spelling(int64_t id) const;
  // Returns the byte ranges at which the text of a special token appears in `text`.
  std::vector<Range> find_special(std::string_view text) const;

 private:
  struct AddedToken {
    int32_t id;
    std::string content;
    bool is_special, is_single_word, strips_left, strips_right;
  };
  // A part of the post-processor's template (the frame): a fixed token, or all of text 0 or 1.
  struct FramePart {
    std::optional<int64_t> id;
    int64_t type;
    int text;
  };

  void add_token(const Json& json);
  void read_frames(const Json& json);
  // Finds tokenizer.json's "added_tokens" in `text`, and appends them to `tokens`. Calls `between`
  // on each stretch of text before, between and after them.
  void split_added(const AlignedText& text, const Trie& trie, const std::vector<Range>& plain,
                   Tokens& tokens, const std::function<void(AlignedText)>& between) const;
  void encode_words(AlignedText text, Tokens& tokens) const;
  void trim_offsets(std::string_view source, Tokens& tokens) const;

  Vocabulary vocabulary_;
  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  WordModel word_model_;
  Decoder decoder_;
  std::unordered_map<int64_t, const std::string*> spellings_;
  std::unordered_map<int64_t, AddedToken> added_;
  // The added tokens that are matched in the raw text, and those matched in the normalized text.
  Trie raw_added_, normalized_added_;
  // The post-processor's templates for one text and for a pair.
  std::vector<FramePart> frames_[2] = {{{{}, 0, 0}}, {{{}, 0, 0}, {{}, 1, 1}}};
  bool trims_offsets_ = false, has_prefix_space_ = false;
};

// Decodes tokens one at a time, into fragments that never split a character.
class TextStream {
 public:
  // `before` holds the preceding tokens, which may decide whether the text starts with a space.
  TextStream(const Tokenizer& tokenizer, Span<const int64_t> before);
  std::string step(int64_t id);
  // Returns the text that `step` has held back, without the unfinished character at its end.
  std::string rest() const;

 private:
  std::string unshown(std::string_view text) const;

  const Tokenizer& tokenizer_;
  // The text of the preceding tokens in `window_`, until the first fragment is returned.
  std::string before_;
  // The latest tokens, of which the first `shown_count_` decode to `shown_`.
  std::vector<int64_t> window_;
  size_t shown_count_ = 0;
  std::string shown_;
};

}  // namespace depute::text
