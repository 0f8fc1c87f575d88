// Decoders, which turn the strings of tokens back into pieces of text.
#include "runtime/text/steps.hpp"

namespace depute::text {
namespace {

// Replaces each token with `change(token, index, count)`.
template <class Change>
Decoder by_token(Change change) {
  return [=](Strings tokens) {
    size_t total = 0;
    for (size_t i = 0; i < tokens.size(); ++i) {
      tokens[i] = change(tokens[i], i, tokens.size());
      check_growth(total += tokens[i].size());
    }
    return tokens;
  };
}

Strings fused(Strings tokens) {
  std::string whole;
  for (const std::string& token : tokens) whole += token;
  return {whole};
}

Strings from_byte_level(Strings tokens) {
  static const auto kBytes = [] {
    std::unordered_map<int32_t, char> bytes;
    for (int byte = 0; byte < 256; ++byte) bytes[character_for_byte(byte)] = byte;
    return bytes;
  }();
  std::string whole;
  for (const std::string& token : tokens) {
    std::string bytes;
    bool is_spelled = true;
    for_each_character(token, [&](int32_t code, size_t, size_t) {
      if ((is_spelled &= kBytes.count(code) > 0)) bytes += kBytes.at(code);
    });
    whole += is_spelled ? bytes : token;
  }
  return {repaired(whole)};
}

// Joins each run of byte tokens, such as <0x0A>, into one string. If a run is not valid UTF-8, each
// of its bytes becomes U+FFFD.
Strings from_byte_tokens(Strings tokens) {
  Strings result;
  std::string run;
  const auto end_run = [&] {
    if (!is_utf8(run)) {
      result.insert(result.end(), run.size(), std::string(kReplacementCharacter));
    } else if (!run.empty()) {
      result.push_back(run);
    }
    run.clear();
  };
  for (const std::string& token : tokens) {
    const auto is_digit = [&](size_t at) { return std::isxdigit(static_cast<uint8_t>(token[at])); };
    if (token.size() == 6 && starts_with(token, "<0x") && is_digit(3) && is_digit(4) &&
        token[5] == '>') {
      run += static_cast<char>(std::strtol(&token[3], nullptr, 16));
    } else {
      end_run(), result.push_back(token);
    }
  }
  return end_run(), result;
}

Decoder from_word_pieces(std::string prefix, bool cleans) {
  return by_token([=](std::string token, size_t index, size_t) {
    if (index) token = starts_with(token, prefix) ? token.substr(prefix.size()) : " " + token;
    if (!cleans) return token;
    for (const char* spaced : {" .", " ?", " !", " ,"}) token = replaced(token, spaced, spaced + 1);
    token = replaced(replaced(token, " ' ", "'"), " do not", " don't");
    for (const char* spaced : {" n't", " 'm", " 's", " 've", " 're"}) {
      token = replaced(token, spaced, spaced + 1);
    }
    return token;
  });
}

Decoder decoder_step(const Json& json, const std::string& type) {
  if (type == "ByteLevel") return from_byte_level;
  if (type == "ByteFallback") return from_byte_tokens;
  if (type == "Fuse") return fused;
  if (type == "WordPiece") return from_word_pieces(json.at("prefix"), json.at("cleanup"));
  if (type == "Metaspace") {
    const std::string marker = json.at("replacement");
    const bool was_prepended = member<std::string>(json, "prepend_scheme", "") != "never" &&
                               member(json, "add_prefix_space", true);
    return by_token([=](const std::string& token, size_t index, size_t) {
      return replaced(token, marker, index == 0 && was_prepended ? "" : " ");
    });
  }
  if (type == "BPEDecoder") {
    const std::string suffix = json.at("suffix");
    return by_token([=](const std::string& token, size_t index, size_t count) {
      return replaced(token, suffix, index + 1 == count ? "" : " ");
    });
  }
  if (type == "Replace") {
    const Pattern pattern = Pattern::from(json.at("pattern"));
    const std::string content = json.at("content");
    return by_token([=](const std::string& token, size_t, size_t) {
      std::string result;
      size_t done = 0;
      for (const Range match : pattern.find_all(token)) {
        check_growth(result.append(token, done, match.start - done).append(content).size());
        done = match.end;
      }
      return result.append(token, done);
    });
  }
  if (type == "Strip") {
    const std::string content = json.at("content");
    const size_t most_before = json.at("start"), most_after = json.at("stop");
    return by_token([=](std::string_view token, size_t, size_t) {
      for (size_t i = 0; i < most_before && !content.empty() && starts_with(token, content); ++i) {
        token.remove_prefix(content.size());
      }
      for (size_t i = 0; i < most_after && !content.empty() && ends_with(token, content); ++i) {
        token.remove_suffix(content.size());
      }
      return std::string(token);
    });
  }
  fail_unknown("decoder", type);
}

}  // namespace

Decoder make_decoder(const Json& json) {
  std::vector<Decoder> steps;
  for (const Json* step : steps_of(json, "decoders")) {
    steps.push_back(decoder_step(*step, step->at("type")));
  }
  if (json.is_null()) {
    steps = {
        by_token([](auto& token, size_t index, size_t) { return index ? " " + token : token; })};
  }
  return [steps](Strings tokens) {
    for (const Decoder& step : steps) tokens = step(std::move(tokens));
    return fused(std::move(tokens));
  };
}

}  // namespace depute::text
