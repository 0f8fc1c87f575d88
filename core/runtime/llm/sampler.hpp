// Picks the next token from a language model's logits: by greedy decoding, or by sampling with a
// temperature, top-k, top-p and a repetition penalty.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include "depute/generate.h"

namespace depute {

class Sampler {
 public:
  void start(const depute_sampling& settings) {
    settings_ = settings;
    random_.seed(settings.seed);
  }

  // Modifies `logits`. Returns nothing if a logit is NaN, or if the largest is not finite.
  std::optional<int64_t> pick(std::vector<float>& logits, const std::vector<int64_t>& text) {
    if (settings_.repetition_penalty > 0) penalize(logits, text);
    size_t token = 0;
    float best = -INFINITY;
    for (size_t i = 0; i < logits.size(); ++i) {
      if (__builtin_expect(logits[i] <= best, true)) continue;
      best = logits[i], token = i;
      if (std::isnan(best)) break;
    }
    if (!std::isfinite(best)) return std::nullopt;
    return settings_.temperature > 0 ? draw(logits, best) : token;
  }

 private:
  struct Candidate {
    double weight;
    int64_t token;
  };

  void penalize(std::vector<float>& logits, const std::vector<int64_t>& text) {
    seen_.assign(logits.size(), false);
    const float penalty = settings_.repetition_penalty;
    for (int64_t token : text) {
      if (static_cast<size_t>(token) >= seen_.size() || seen_[token]) continue;
      seen_[token] = true;
      logits[token] = logits[token] < 0 ? logits[token] * penalty : logits[token] / penalty;
    }
  }

  int64_t draw(const std::vector<float>& logits, float best) {
    // Tokens whose scaled logit is this far below the best have a negligible total probability.
    constexpr double kNegligible = -30;
    candidates_.clear();
    for (size_t i = 0; i < logits.size(); ++i) {
      const double below = (double{logits[i]} - best) / settings_.temperature;
      if (below > kNegligible) candidates_.push_back({below, static_cast<int64_t>(i)});
    }
    const auto likelier = [](const Candidate& a, const Candidate& b) {
      return a.weight != b.weight ? a.weight > b.weight : a.token < b.token;
    };
    if (settings_.top_k && settings_.top_k < candidates_.size()) {
      std::partial_sort(candidates_.begin(), candidates_.begin() + settings_.top_k,
                        candidates_.end(), likelier);
      candidates_.resize(settings_.top_k);
    }
    double total = 0;
    for (Candidate& c : candidates_) total += c.weight = std::exp(static_cast<float>(c.weight));
    if (settings_.top_p > 0 && settings_.top_p < 1) {
      // The tokens below this weight together have a probability under 1 - top_p, so top-p cannot
      // keep any of them. Drop them before sorting.
      const double least = total * (1 - settings_.top_p) / candidates_.size();
      const auto is_small = [&](const Candidate& c) { return c.weight < least; };
      candidates_.erase(std::remove_if(candidates_.begin(), candidates_.end(), is_small),
                        candidates_.end());
      std::sort(candidates_.begin(), candidates_.end(), likelier);
      const double wanted = total * settings_.top_p;
      size_t kept = 0;
      for (total = 0; kept < candidates_.size() && total < wanted;)
        total += candidates_[kept++].weight;
      candidates_.resize(kept);
    }
    double left = (random_() >> 11) * 0x1p-53 * total;
    for (const Candidate& c : candidates_) {
      if ((left -= c.weight) < 0) return c.token;
    }
    return candidates_.back().token;
  }

  depute_sampling settings_ = {};
  // Its raw bits are used, since the standard library's distributions differ between platforms.
  std::mt19937_64 random_;
  std::vector<bool> seen_;
  std::vector<Candidate> candidates_;
};

}  // namespace depute
