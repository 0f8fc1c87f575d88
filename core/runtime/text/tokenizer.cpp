#include "runtime/text/tokenizer.hpp"

namespace depute::text {
namespace {

AlignedText aligned(std::string_view text) {
  AlignedText result;
  for_each_character(text, [&](int32_t code, size_t at, size_t size) {
    if (code < 0) fail(DEPUTE_INVALID_ARGUMENT, {"the text is not valid UTF-8, at byte ", at});
    result.append(text.substr(at, size), {uint32_t(at), uint32_t(at + size)});
  });
  return result;
}

Origin origin_of(const AlignedText& text, Range range) {
  return {text.origins[range.start].start, text.origins[range.end - 1].end};
}

bool is_word_character(std::string_view text, size_t at) {
  static const Pattern& word =
      *new Pattern(Pattern::regex(std::string("[") + kWordCharacters + "]"));
  return !word.find_all(text.substr(at, character_at(text, at).size)).empty();
}

// Returns the id and range of the first match from `at` on, choosing the longest match that starts
// there. The id is -1 if nothing matches.
WordToken next_match(const Trie& trie, std::string_view text, size_t at) {
  WordToken match{-1, {}};
  for (; match.id < 0 && at < text.size(); ++at) {
    trie.prefixes(text.substr(at), [&](int32_t id, size_t size) { match = {id, {at, at + size}}; });
  }
  return match;
}

// Whether a token is one of <0x80> to <0xBF>, which stand for the later bytes of a character.
bool is_continuation_byte(const std::string* token) {
  return token && token->size() == 6 && *token >= "<0x80>" && *token <= "<0xBF>";
}

}  // namespace

Tokenizer::Tokenizer(std::string_view source) {
  Json json = Json::parse(source);
  normalizer_ = make_normalizer(json["normalizer"]);
  pre_tokenizer_ = make_pre_tokenizer(json["pre_tokenizer"]);
  word_model_ = make_word_model(json.at("model"), vocabulary_);
  decoder_ = make_decoder(json["decoder"]);
  for (const auto& [token, id] : vocabulary_.ids) spellings_[id] = &token;
  for (const Json& token : json["added_tokens"]) add_token(token);
  for (const Json* step : steps_of(json["post_processor"], "processors")) read_frames(*step);
}

void Tokenizer::add_token(const Json& json) {
  const int32_t id = json.at("id");
  AddedToken& token = added_[id];
  token = {id,
           json.at("content"),
           json.at("special"),
           json.at("single_word"),
           json.at("lstrip"),
           json.at("rstrip")};
  spellings_[id] = &token.content;
  if (!json.at("normalized")) return raw_added_.add(token.content, id);
  token.content = normalizer_(aligned(token.content)).bytes;
  normalized_added_.add(token.content, id);
}

void Tokenizer::read_frames(const Json& json) {
  const std::string type = json.at("type");
  if (type == "ByteLevel" || type == "RobertaProcessing") {
    trims_offsets_ = json.at("trim_offsets"), has_prefix_space_ = json.at("add_prefix_space");
  }
  if (type == "BertProcessing" || type == "RobertaProcessing") {
    const int64_t first = json.at("cls").at(1), end = json.at("sep").at(1);
    frames_[0] = frames_[1] = {{first, 0, 0}, {{}, 0, 0}, {end, 0, 0}};
    const int64_t second_type = type == "BertProcessing";
    if (!second_type) frames_[1].push_back({end, 0, 0});
    frames_[1].insert(frames_[1].end(), {{{}, second_type, 1}, {end, second_type, 0}});
  } else if (type == "TemplateProcessing") {
    for (const int is_pair : {0, 1}) {
      std::vector<FramePart>& frame = frames_[is_pair] = {};
      for (const Json& part : json.at(is_pair ? "pair" : "single")) {
        const bool is_text = part.contains("Sequence");
        const Json& fields = part.at(is_text ? "Sequence" : "SpecialToken");
        const std::string name = fields.at("id");
        const int64_t token_type = fields.at("type_id");
        if (is_text) {
          frame.push_back({{}, token_type, is_pair && name == "B"});
        } else {
          for (const Json& id : json.at("special_tokens").at(name).at("ids")) {
            frame.push_back({id.get<int64_t>(), token_type, 0});
          }
        }
        if (frame.size() > 64) fail(DEPUTE_UNSUPPORTED, {"the tokenizer adds over 64 tokens"});
      }
    }
  } else if (type != "ByteLevel") {
    fail_unknown("post-processor", type);
  }
}

void Tokenizer::split_added(const AlignedText& text, const Trie& trie,
                            const std::vector<Range>& plain, Tokens& tokens,
                            const std::function<void(AlignedText)>& between) const {
  const std::string_view bytes = text.bytes;
  size_t done = 0;
  for (WordToken match{0, {}}; (match = next_match(trie, bytes, match.range.end)).id >= 0;) {
    const AddedToken& token = added_.at(match.id);
    auto [start, end] = match.range;
    const Origin origin = origin_of(text, match.range);
    if (token.is_special && overlaps(plain, {origin.start, origin.end})) continue;
    if (token.is_single_word &&
        ((start && is_word_character(bytes, previous_character(bytes, start))) ||
         (end < bytes.size() && is_word_character(bytes, end)))) {
      continue;
    }
    while (token.strips_left && start > done &&
           is_space(character_at(bytes, previous_character(bytes, start)).code)) {
      start = previous_character(bytes, start);
    }
    while (token.strips_right && end < bytes.size() && is_space(character_at(bytes, end).code)) {
      end += character_at(bytes, end).size;
    }
    if (start > done) between(text.slice({done, start}));
    tokens.push_back({token.id, 0, origin_of(text, {start, end}), false});
    done = end;
  }
  if (done < bytes.size()) between(text.slice({done, bytes.size()}));
}

void Tokenizer::encode_words(AlignedText text, Tokens& tokens) const {
  const Range whole{0, text.bytes.size()};
  const Words words = pre_tokenizer_({std::move(text), {whole}});
  std::vector<WordToken> parts;
  for (const auto [start, end] : words.ranges) {
    parts.clear();
    word_model_({&words.text.bytes[start], end - start}, parts);
    check_growth(tokens.size() + parts.size());
    for (const auto& [id, range] : parts) {
      tokens.push_back(
          {id, 0, origin_of(words.text, {start + range.start, start + range.end}), false});
    }
  }
}

// Shrinks each token's offsets (`origin`) to exclude its leading and trailing spaces.
void Tokenizer::trim_offsets(std::string_view source, Tokens& tokens) const {
  for (Token& token : tokens) {
    uint32_t before = 0, after = 0, count = 0;
    auto& [start, end] = token.origin;
    // An added token's text includes any spaces that it has stripped.
    const std::string* own = spelling(token.id);
    const std::string_view text = added_.count(token.id) ? source.substr(start, end - start)
                                  : own                  ? std::string_view(*own)
                                                         : "";
    for_each_character(text, [&](int32_t code, size_t, size_t) {
      const bool is_blank = code == character_for_byte(' ') || is_space(code);
      before += is_blank && before == count;
      ++count;
      after = is_blank ? after + 1 : 0;
    });
    // Do not trim the first word's leading space if the tokenizer may have added that space.
    const bool is_added = has_prefix_space_ && before == 1 && (&token == &tokens[0] || start == 0);
    if (!is_added) start = std::min(start + before, end);
    if (end >= after) end = std::max(end - after, start);
  }
}

Tokens Tokenizer::encode(std::string_view text, const std::vector<Range>& plain) const {
  if (text.size() > kMaxTextBytes) {
    fail(DEPUTE_INVALID_ARGUMENT,
         {"the text has ", text.size(), " bytes, but the most is ", kMaxTextBytes, ". Split it"});
  }
  Tokens tokens;
  split_added(aligned(text), raw_added_, plain, tokens, [&](AlignedText raw) {
    split_added(normalizer_(raw), normalized_added_, plain, tokens,
                [&](AlignedText normalized) { encode_words(std::move(normalized), tokens); });
  });
  if (trims_offsets_) trim_offsets(text, tokens);
  return tokens;
}

Tokens Tokenizer::framed(const Tokens& first, const Tokens* second) const {
  Tokens tokens;
  for (const FramePart& part : frames_[second != nullptr]) {
    if (part.id) {
      tokens.push_back({*part.id, part.type, {0, 0}, true});
      continue;
    }
    check_growth(tokens.size());
    for (Token token : part.text ? *second : first) token.type = part.type, tokens.push_back(token);
  }
  return tokens;
}

const std::string* Tokenizer::spelling(int64_t id) const {
  const auto found = spellings_.find(id);
  return found == spellings_.end() ? nullptr : found->second;
}

std::vector<Range> Tokenizer::find_special(std::string_view text) const {
  std::vector<Range> found;
  for (size_t at = 0; at < text.size(); ++at) {
    size_t longest = 0;
    for (const Trie* trie : {&raw_added_, &normalized_added_}) {
      trie->prefixes(text.substr(at), [&](int32_t id, size_t size) {
        if (added_.at(id).is_special) longest = std::max(longest, size);
      });
    }
    if (longest) found.push_back({at, at + longest}), at += longest - 1;
  }
  return found;
}

std::string Tokenizer::decode(const std::vector<int64_t>& ids, bool keeps_special) const {
  Strings tokens;
  size_t total = 0;
  for (const int64_t id : ids) {
    const auto added = added_.find(id);
    const bool is_skipped = !keeps_special && added != added_.end() && added->second.is_special;
    if (const std::string* token = is_skipped ? nullptr : spelling(id)) {
      check_growth(total += token->size());
      tokens.push_back(*token);
    }
  }
  return join(std::move(tokens));
}

TextStream::TextStream(const Tokenizer& tokenizer, Span<const int64_t> before)
    : tokenizer_(tokenizer) {
  // Start at a whole character. One stray byte token spoils all the byte tokens that follow it.
  size_t start = before.size() - std::min<size_t>(before.size(), 8);
  while (start && is_continuation_byte(tokenizer.spelling(before[start]))) --start;
  window_.assign(before.begin() + start, before.end());
  before_ = tokenizer.decode(window_, false);
  // If `before` ends inside a character, that character is emitted once it is complete.
  for (shown_count_ = window_.size();; --shown_count_) {
    shown_ = tokenizer.decode({window_.begin(), window_.begin() + shown_count_}, false);
    if (!shown_count_ || !ends_with(shown_, kReplacementCharacter)) break;
  }
}

std::string TextStream::step(int64_t id) {
  window_.push_back(id);
  const std::string text = tokenizer_.decode(window_, false);
  if (text.size() <= shown_.size() || ends_with(text, kReplacementCharacter)) return "";
  const std::string fragment = unshown(text);
  before_.clear();
  window_.erase(window_.begin(), window_.begin() + shown_count_);
  shown_count_ = window_.size();
  shown_ = tokenizer_.decode(window_, false);
  return fragment;
}

std::string TextStream::rest() const {
  std::string text = tokenizer_.decode(window_, false);
  while (ends_with(text, kReplacementCharacter))
    text.resize(text.size() - kReplacementCharacter.size());
  return unshown(text);
}

std::string TextStream::unshown(std::string_view text) const {
  // If the text before is still intact, a replacement character at its end was a real one.
  const size_t intact = starts_with(text, before_) ? before_.size() : 0;
  return repaired(text.substr(std::min(std::max(shown_.size(), intact), text.size())));
}

}  // namespace depute::text
