// Pre-tokenizers, which split a text into the words that no token may cross.
#include "runtime/text/steps.hpp"

namespace depute::text {
namespace {

using Finder = std::function<std::vector<Range>(std::string_view)>;

Finder matches_of(Pattern pattern) {
  return [=](std::string_view text) { return pattern.find_all(text); };
}

Finder characters_where(bool (*holds)(int32_t)) {
  return [=](std::string_view text) {
    std::vector<Range> found;
    for_each_character(text, [&](int32_t code, size_t at, size_t size) {
      if (holds(code)) found.push_back({at, at + size});
    });
    return found;
  };
}

bool is_punctuation(int32_t code) { return has(Property::kPunctuation, code); }

// What a split does with each delimiter. The order must match `kNames` below.
enum Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

// With `invert`, the delimiters are what lies between the matches.
PreTokenizer splitting(Finder find, std::string_view behavior_name, bool invert = false) {
  constexpr std::string_view kNames[] = {"Removed", "Isolated", "MergedWithPrevious",
                                         "MergedWithNext", "Contiguous"};
  const auto behavior = std::find(kNames, std::end(kNames), behavior_name) - kNames;
  if (behavior > kContiguous) fail_unknown("way to split", behavior_name);
  return [=](Words words) {
    std::vector<Range> parts;
    for (const Range word : words.ranges) {
      size_t done = word.start;
      bool was_delimiter = false;
      const auto advance = [&](size_t end, bool is_delimiter) {
        if (end == done) return;
        const bool joins = (behavior == kMergedWithPrevious && is_delimiter && !was_delimiter) ||
                           (behavior == kMergedWithNext && !is_delimiter && was_delimiter) ||
                           (behavior == kContiguous && is_delimiter == was_delimiter);
        if (joins && done != word.start) {
          parts.back().end = end;
        } else if (behavior != kRemoved || !is_delimiter) {
          parts.push_back({done, end});
        }
        done = end, was_delimiter = is_delimiter;
      };
      for (const Range match : find({&words.text.bytes[word.start], word.end - word.start})) {
        advance(word.start + match.start, invert);
        advance(word.start + match.end, !invert);
      }
      advance(word.end, invert);
    }
    words.ranges = std::move(parts);
    return words;
  };
}

// Rewrites each word with `write(text, word, result)`, which appends to the AlignedText `result`.
template <class Write>
PreTokenizer rewriting(Write write) {
  return [=](Words words) {
    AlignedText result;
    for (Range& word : words.ranges) {
      const size_t start = result.bytes.size();
      write(words.text, word, result);
      word = {start, result.bytes.size()};
    }
    words.text = std::move(result);
    return words;
  };
}

void add_byte_level_steps(const Json& json, std::vector<PreTokenizer>& steps) {
  if (json.at("add_prefix_space")) {
    steps.push_back(rewriting([](const AlignedText& text, Range word, AlignedText& result) {
      if (text.bytes[word.start] != ' ') result.append(" ", text.origins[word.start]);
      result.append(text, word);
    }));
  }
  if (member(json, "use_regex", true)) {
    const char* gpt2 =
        R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
    steps.push_back(splitting(matches_of(Pattern::regex(gpt2)), "Isolated"));
  }
  steps.push_back(rewriting([](const AlignedText& text, Range word, AlignedText& result) {
    for (size_t at = word.start; at < word.end; ++at) {
      result.append(utf8(character_for_byte(text.bytes[at])), text.origins[at]);
    }
  }));
}

// As in SentencePiece, a visible marker replaces each space and starts a new word.
void add_metaspace_steps(const Json& json, std::vector<PreTokenizer>& steps) {
  const std::string marker = json.at("replacement");
  if (marker.empty()) fail(DEPUTE_INVALID_FILE, {"the tokenizer's Metaspace has no replacement"});
  const std::string scheme = member<std::string>(
      json, "prepend_scheme", member(json, "add_prefix_space", true) ? "always" : "never");
  steps.push_back(rewriting([=](const AlignedText& text, Range word, AlignedText& result) {
    const std::string_view bytes(&text.bytes[word.start], word.end - word.start);
    const Origin first = text.origins[word.start];
    const bool prepends = scheme == "always" || (scheme == "first" && first.start == 0);
    if (prepends && bytes[0] != ' ' && !starts_with(bytes, marker)) result.append(marker, first);
    for (size_t at = 0; at < bytes.size(); ++at) {
      result.append(bytes[at] == ' ' ? marker : bytes.substr(at, 1), text.origins[word.start + at]);
    }
  }));
  if (member(json, "split", true)) {
    steps.push_back(splitting(matches_of(Pattern::literal(marker)), "MergedWithNext"));
  }
}

PreTokenizer pre_tokenizer_step(const Json& json, const std::string& type) {
  const std::string behavior = member<std::string>(json, "behavior", "Isolated");
  if (type == "WhitespaceSplit") return splitting(characters_where(is_space), "Removed");
  if (type == "Punctuation") return splitting(characters_where(is_punctuation), behavior);
  if (type == "Split") {
    return splitting(matches_of(Pattern::from(json.at("pattern"))), behavior, json.at("invert"));
  }
  if (type == "Digits") {
    const char* grouping = json.at("individual_digits") ? "Isolated" : "Contiguous";
    return splitting(matches_of(Pattern::regex(R"(\p{N})")), grouping);
  }
  if (type == "Whitespace") {
    const std::string word = kWordCharacters;
    const Pattern runs = Pattern::regex("[" + word + "]+|[^\\s" + word + "]+");
    return splitting(matches_of(runs), "Removed", true);
  }
  fail_unknown("pre-tokenizer", type);
}

}  // namespace

PreTokenizer make_pre_tokenizer(const Json& json) {
  std::vector<PreTokenizer> steps;
  for (const Json* step : steps_of(json, "pretokenizers")) {
    const std::string type = step->at("type");
    if (type == "ByteLevel") {
      add_byte_level_steps(*step, steps);
    } else if (type == "Metaspace") {
      add_metaspace_steps(*step, steps);
    } else if (type == "BertPreTokenizer") {
      steps.push_back(splitting(characters_where(is_space), "Removed"));
      steps.push_back(splitting(characters_where(is_punctuation), "Isolated"));
    } else {
      steps.push_back(pre_tokenizer_step(*step, type));
    }
  }
  return [steps](Words words) {
    for (const PreTokenizer& step : steps) words = step(std::move(words));
    return words;
  };
}

}  // namespace depute::text
