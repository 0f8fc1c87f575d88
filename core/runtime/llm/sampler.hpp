// Picks the next token from a language model's scores.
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
  // It changes the scores. Gives nothing if one is NaN or the best is not finite.
  std::optional<int64_t> pick(std::vector<float>& scores, const std::vector<int64_t>& text);

 private:
  struct Candidate {
    double weight;
    int64_t token;
  };

  void penalize(std::vector<float>& scores, const std::vector<int64_t>& text);
  int64_t draw(const std::vector<float>& scores, float best);

  depute_sampling settings_ = {};
  // Its sequence is the same everywhere, which those of the standard distributions are not.
  std::mt19937_64 random_;
  std::vector<bool> seen_;
  std::vector<Candidate> candidates_;
};

}  // namespace depute
