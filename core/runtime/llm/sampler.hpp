// Samples the next token from a language model's logits.
#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include "depute/generate.h"

namespace depute {

class Sampler {
 public:
  void start(const depute_sampling& settings);
  // Modifies `logits`. Returns nothing if a logit is NaN, or if the largest is not finite.
  std::optional<int64_t> pick(std::vector<float>& logits, const std::vector<int64_t>& text);

 private:
  struct Candidate {
    double weight;
    int64_t token;
  };

  void penalize(std::vector<float>& logits, const std::vector<int64_t>& text);
  int64_t draw(const std::vector<float>& logits, float best);

  depute_sampling settings_ = {};
  // The engine's output is the same on every platform. The standard distributions' is not.
  std::mt19937_64 random_;
  std::vector<bool> seen_;
  std::vector<Candidate> candidates_;
};

}  // namespace depute
