// The three ways to split one word into tokens: BPE, WordPiece and Unigram.
#include <queue>

#include "runtime/text/steps.hpp"

namespace depute::text {
namespace {

// Appends a token such as <0x0A> for each byte of a range. Returns false if any is missing.
bool append_byte_tokens(const Vocabulary& vocabulary, std::string_view word, Range range,
                        std::vector<WordToken>& tokens) {
  std::vector<WordToken> spelled;
  for (size_t at = range.start; at < range.end; ++at) {
    char name[8];
    std::snprintf(name, sizeof(name), "<0x%02X>", static_cast<uint8_t>(word[at]));
    spelled.push_back({vocabulary.find(name), {at, at + 1}});
    if (spelled.back().id < 0) return false;
  }
  return tokens.insert(tokens.end(), spelled.begin(), spelled.end()), true;
}

int32_t required_id(const Vocabulary& vocabulary, const std::string& token) {
  const int32_t id = vocabulary.find(token);
  if (id < 0)
    fail(DEPUTE_INVALID_FILE, {"the tokenizer's vocabulary lacks \"", token.c_str(), "\""});
  return id;
}

// Byte-pair encoding starts from characters, and merges neighbours in the order of their ranks.
class Bpe {
 public:
  Bpe(const Json& json, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        unknown_(member<std::string>(json, "unk_token", "")),
        prefix_(member<std::string>(json, "continuing_subword_prefix", "")),
        suffix_(member<std::string>(json, "end_of_word_suffix", "")),
        fuses_unknown_(member(json, "fuse_unk", false)),
        has_bytes_(member(json, "byte_fallback", false)),
        tries_whole_word_(member(json, "ignore_merges", false)) {
    if (member(json, "dropout", 0.0) > 0) fail_unknown("setting", "dropout");
    int32_t rank = 0;
    for (const Json& merge : json.at("merges")) {
      std::string left =
          merge.is_string() ? merge.get<std::string>() : merge.at(0).get<std::string>();
      const size_t space = merge.is_string() ? left.find(' ') : left.size();
      const std::string right =
          merge.is_string() ? left.substr(space + 1) : merge.at(1).get<std::string>();
      left = left.substr(0, space);
      const std::string joined = left + right.substr(std::min(prefix_.size(), right.size()));
      const uint64_t pair = key(required_id(vocabulary, left), required_id(vocabulary, right));
      merges_[pair] = {rank++, required_id(vocabulary, joined)};
    }
  }

  void operator()(std::string_view word, std::vector<WordToken>& tokens) const {
    const int32_t whole = tries_whole_word_ ? vocabulary_.find(std::string(word)) : -1;
    if (whole >= 0) return tokens.push_back({whole, {0, word.size()}});
    split_into_characters(word, tokens);
    merge(tokens);
  }

 private:
  struct Merge {
    int32_t rank, id;
  };

  static uint64_t key(uint32_t left, uint32_t right) { return uint64_t{left} << 32 | right; }

  void split_into_characters(std::string_view word, std::vector<WordToken>& tokens) const {
    bool was_unknown = false;
    for_each_character(word, [&](int32_t, size_t at, size_t size) {
      std::string token = at ? prefix_ : "";
      token.append(word, at, size).append(at + size == word.size() ? suffix_ : "");
      const Range range{at, at + size};
      const int32_t id = vocabulary_.find(token);
      if (id >= 0) tokens.push_back({id, range});
      const bool is_known =
          id >= 0 || (has_bytes_ && append_byte_tokens(vocabulary_, word, range, tokens));
      if (!is_known && unknown_.empty()) return;
      if (!is_known && was_unknown && fuses_unknown_) {
        tokens.back().range.end = range.end;
      } else if (!is_known) {
        tokens.push_back({required_id(vocabulary_, unknown_), range});
      }
      was_unknown = !is_known;
    });
  }

  // The tokens form a linked list, in which a merged token's right half gets the id -1.
  void merge(std::vector<WordToken>& tokens) const {
    const size_t count = tokens.size();
    std::vector<size_t> next(count), previous(count);
    const auto merge_at = [&](size_t left) -> const Merge* {
      if (left >= count || next[left] >= count || tokens[left].id < 0) return nullptr;
      const auto found = merges_.find(key(tokens[left].id, tokens[next[left]].id));
      return found == merges_.end() ? nullptr : &found->second;
    };
    using Candidate = std::pair<int32_t, size_t>;
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
    const auto consider = [&](size_t left) {
      if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left);
    };
    for (size_t i = 0; i < count; ++i) next[i] = i + 1, previous[i] = i - 1, consider(i);
    while (!candidates.empty()) {
      const auto [rank, left] = candidates.top();
      candidates.pop();
      const Merge* merge = merge_at(left);
      if (!merge || merge->rank != rank) continue;
      WordToken& right = tokens[next[left]];
      tokens[left] = {merge->id, {tokens[left].range.start, right.range.end}};
      right.id = -1;
      if ((next[left] = next[next[left]]) < count) previous[next[left]] = left;
      consider(previous[left]), consider(left);
    }
    const auto is_merged = [](const WordToken& token) { return token.id < 0; };
    tokens.erase(std::remove_if(tokens.begin(), tokens.end(), is_merged), tokens.end());
  }

  const Vocabulary& vocabulary_;
  std::string unknown_, prefix_, suffix_;
  bool fuses_unknown_, has_bytes_, tries_whole_word_;
  std::unordered_map<uint64_t, Merge> merges_;
};

// WordPiece takes the longest known token at each position, or else gives up on the whole word.
WordModel word_piece(const Json& json, const Vocabulary& vocabulary) {
  const std::string unknown = json.at("unk_token"), prefix = json.at("continuing_subword_prefix");
  const size_t max_characters = member<size_t>(json, "max_input_chars_per_word", 100);
  Trie first, later;
  for (const auto& [token, id] : vocabulary.ids) {
    first.add(token, id);
    if (starts_with(token, prefix)) later.add(std::string_view(token).substr(prefix.size()), id);
  }
  return [=, &vocabulary](std::string_view word, std::vector<WordToken>& tokens) {
    size_t characters = 0;
    for (const char byte : word) characters += (byte & 0xC0) != 0x80;
    for (size_t at = 0; at < word.size(); at = tokens.back().range.end) {
      tokens.push_back({-1, {}});
      (at ? later : first).prefixes(word.substr(at), [&](int32_t id, size_t size) {
        tokens.back() = {id, {at, at + size}};
      });
      if (tokens.back().id < 0 || characters > max_characters) {
        tokens = {{required_id(vocabulary, unknown), {0, word.size()}}};
      }
    }
  };
}

// Unigram finds the split whose tokens have the highest total score.
class Unigram {
 public:
  Unigram(const Json& json, Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        unknown_(member(json, "unk_id", -1)),
        has_bytes_(member(json, "byte_fallback", false)) {
    for (const Json& entry : json.at("vocab")) {
      const std::string token = entry.at(0);
      trie_.add(token, vocabulary.ids[token] = scores_.size());
      scores_.push_back(entry.at(1));
      unknown_score_ = std::min(unknown_score_, scores_.back() - 10);
    }
  }

  void operator()(std::string_view word, std::vector<WordToken>& tokens) const {
    // The best split of each prefix of the word: its score, and its last token.
    struct Best {
      double score = 0;
      size_t start = SIZE_MAX;
      int32_t id = -1;
    };
    std::vector<Best> best(word.size() + 1);
    for_each_character(word, [&](int32_t, size_t at, size_t character_size) {
      const auto offer = [&](int32_t id, size_t size, double score) {
        Best& end = best[at + size];
        score += best[at].score;
        if (end.start == SIZE_MAX || score > end.score) end = {score, at, id};
      };
      bool is_known = false;
      trie_.prefixes(word.substr(at), [&](int32_t id, size_t size) {
        offer(id, size, scores_[id]), is_known |= size == character_size;
      });
      if (!is_known) offer(unknown_, character_size, unknown_score_);
    });
    std::vector<WordToken> backwards;
    for (size_t end = word.size(); end; end = best[end].start) {
      const bool fuses =
          !backwards.empty() && best[end].id == unknown_ && backwards.back().id == unknown_;
      if (!fuses) backwards.push_back({best[end].id, {0, end}});
      backwards.back().range.start = best[end].start;
    }
    for (auto token = backwards.rbegin(); token != backwards.rend(); ++token) {
      const auto [id, range] = *token;
      const bool is_unknown =
          id == unknown_ &&
          vocabulary_.find(std::string(word.substr(range.start, range.end - range.start))) < 0;
      if (is_unknown && has_bytes_ && append_byte_tokens(vocabulary_, word, range, tokens))
        continue;
      if (id < 0) fail(DEPUTE_INVALID_ARGUMENT, {"the tokenizer has no token for a character"});
      tokens.push_back(*token);
    }
  }

 private:
  const Vocabulary& vocabulary_;
  int32_t unknown_;
  bool has_bytes_;
  Trie trie_;
  std::vector<double> scores_;
  double unknown_score_ = HUGE_VAL;
};

}  // namespace

WordModel make_word_model(const Json& json, Vocabulary& vocabulary) {
  // Old tokenizer.json files have no "type", so infer it from the other fields.
  const char* implied = json.contains("merges")       ? "BPE"
                        : json.at("vocab").is_array() ? "Unigram"
                                                      : "WordPiece";
  const std::string type = member<std::string>(json, "type", implied);
  if (type == "Unigram") return Unigram(json, vocabulary);
  for (const auto& entry : json.at("vocab").items()) vocabulary.ids[entry.key()] = entry.value();
  if (type == "BPE") return Bpe(json, vocabulary);
  if (type == "WordPiece") return word_piece(json, vocabulary);
  if (type != "WordLevel") fail_unknown("model", type);
  const std::string unknown = json.at("unk_token");
  return [=, &vocabulary](std::string_view word, std::vector<WordToken>& tokens) {
    const int32_t id = vocabulary.find(std::string(word));
    tokens.push_back({id < 0 ? required_id(vocabulary, unknown) : id, {0, word.size()}});
  };
}

}  // namespace depute::text
