#include "runtime/tasks/search.hpp"

#include <cmath>
#include <set>

namespace depute::tasks {
namespace {

struct Beam {
  Ids tokens;
  float score = 0;
  // The KV cache's batch row that holds all of this beam's tokens but the last.
  size_t row = 0;
};

// The model's generation settings, which have transformers' names.
struct Generation {
  Generation(const Task& task, const Request& request, size_t prompt_size)
      : json(task.settings.at("generation")), prompt_size(prompt_size) {
    const size_t limit = task.settings.at("max_decoder_length");
    const size_t count =
        request.max_tokens ? request.max_tokens : member<size_t>(json, "max_new_tokens", 0);
    max_length = std::min(
        limit, count ? prompt_size + std::min(count, limit) : member(json, "max_length", limit));
    beams = request.beams ? request.beams : member<size_t>(json, "num_beams", 1);
    const size_t most = task.bounds("decode", 0).second;
    if (beams < 1 || beams > most)
      fail(DEPUTE_INVALID_ARGUMENT, {"there are ", beams, " beams, but the most is ", most});
  }

  bool is_end(int64_t token) const { return std::count(ends.begin(), ends.end(), token); }

  void constrain(const Ids& tokens, Span<float> scores) const {
    const auto forbid_all = [&](const Ids& ids) {
      for (const int64_t id : ids) forbid(scores, id, size_t(id) + 1);
    };
    for (const size_t id :
         penalty == 1 ? std::set<int64_t>() : std::set(tokens.begin(), tokens.end())) {
      if (id < scores.size()) scores[id] *= scores[id] < 0 ? penalty : 1 / penalty;
    }
    for (size_t i = 0; ngram && ngram <= tokens.size() - i; ++i) {
      if (std::equal(tokens.end() - (ngram - 1), tokens.end(), &tokens[i]))
        forbid_all({tokens[i + ngram - 1]});
    }
    if (tokens.size() < min_length) forbid_all(ends);
    const size_t forced = tokens.size() + 1 == max_length && forced_last >= 0 ? forced_last
                          : tokens.size() == 1                                ? forced_first
                                                                              : -1;
    if (forced < scores.size()) forbid(scores, 0, SIZE_MAX), scores[forced] = 0;
    forbid_all(suppressed);
    if (tokens.size() == prompt_size + (prompt_size == 1 && forced_first >= 0))
      forbid_all(suppressed_at_first);
  }

  // A finished beam's score, with the penalty for its length.
  float final_score(float score, size_t length) const {
    return score / std::pow(length - prompt_size, length_penalty);
  }

  const Json& json;
  const size_t prompt_size;
  size_t max_length, beams;
  const Ids ends = member(json, "eos_token_id", Ids()),
            suppressed = member(json, "suppress_tokens", Ids());
  const Ids suppressed_at_first = member(json, "begin_suppress_tokens", Ids());
  const size_t ngram = member<size_t>(json, "no_repeat_ngram_size", 0);
  const size_t min_length = json.contains("min_new_tokens")
                                ? prompt_size + json.at("min_new_tokens").get<size_t>()
                                : member<size_t>(json, "min_length", 0);
  const bool renormalizes = member(json, "renormalize_logits", false);
  const int64_t forced_first = member<int64_t>(json, "forced_bos_token_id", -1);
  const int64_t forced_last = member<int64_t>(json, "forced_eos_token_id", -1);
  const float penalty = member(json, "repetition_penalty", 1.0f);
  const double length_penalty = member(json, "length_penalty", 1.0);
  const bool stops_early = member(json, "early_stopping", false);
};

// Runs the decoder on the last token of each beam.
void step(const Task& task, Values& values, const std::vector<Beam>& beams) {
  std::vector<size_t> rows;
  Ids last;
  for (const Beam& beam : beams) rows.push_back(beam.row), last.push_back(beam.tokens.back());
  for (auto& [name, array] : values) {
    const bool is_in_place = rows.size() == 1 && !array.sizes.empty() && array.sizes[0] == 1;
    if (text::starts_with(name, "past") && !is_in_place) array = array.rows(rows);
  }
  values.insert_or_assign("decoder_input_ids", Array::of(last, {int64_t(last.size()), 1}));
  task.run("decode", values);
}

// Returns the `count` best ways to extend the beams by one token, from the best down.
std::vector<Beam> extensions(const Generation& g, const Rule& rule, const std::vector<Beam>& beams,
                             Span<float> logits, size_t count) {
  struct Candidate {
    float score;
    size_t beam, token;
  };
  std::vector<Candidate> best;
  const size_t size = logits.size() / beams.size();
  for (size_t i = 0; i < beams.size(); ++i) {
    const Span<float> scores = logits.from(i * size).first(size);
    const Ids& tokens = beams[i].tokens;
    const float log_sum = g.beams > 1 ? log_sum_exp(scores) : 0;
    for (float& score : scores) score -= log_sum;
    g.constrain(tokens, scores);
    if (rule) rule(Span(tokens.data(), tokens.size()).from(g.prompt_size), scores);
    const float start =
        g.beams > 1 ? beams[i].score - (g.renormalizes ? log_sum_exp(scores) : 0) : 0;
    for (size_t token = 0; token < size; ++token) {
      const float score = scores[token] + start;
      if (!(score > (best.size() == count ? best.back().score : -HUGE_VALF))) continue;
      const auto is_worse = [&](const Candidate& other) { return other.score < score; };
      best.insert(std::find_if(best.begin(), best.end(), is_worse), {score, i, token});
      if (best.size() > count) best.pop_back();
    }
  }
  if (best.empty()) fail(DEPUTE_BACKEND_FAILED, {"the model gives no token a finite score"});
  std::vector<Beam> longer;
  for (const auto [score, beam, token] : best) {
    longer.push_back({beams[beam].tokens, score, beam});
    longer.back().tokens.push_back(token);
  }
  return longer;
}

}  // namespace

float log_sum_exp(Span<const float> scores) {
  float top = -HUGE_VALF, sum = 0;
  for (const float score : scores) top = std::max(top, score);
  // Most scores are too small to count, and exp is slow.
  for (const float score : scores) sum += score > top - 25 ? std::exp(score - top) : 0;
  return top + std::log(sum);
}

void run_encoder(const Task& task, Values& values) {
  const Ids first = {task.settings.at("generation").at("decoder_start_token_id")};
  values.insert_or_assign("decoder_input_ids", Array::of(first, {1, 1}));
  task.run("encode", values);
}

Ids search(const Task& task, const Request& request, Values values, Ids prompt, const Rule& rule) {
  std::vector<Beam> running = {{{task.settings.at("generation").at("decoder_start_token_id")}}},
                    finished;
  for (const int64_t token : prompt)
    running[0].tokens.push_back(token), step(task, values, running);
  const Generation g(task, request, 1 + prompt.size());
  // Consider enough candidates for `g.beams` of them to stay unfinished, even if the best tokens of
  // every beam are end-of-sequence tokens.
  const size_t count = g.beams == 1 ? 1 : g.beams * std::max<size_t>(2, 1 + g.ends.size());
  while (true) {
    std::vector<Beam> candidates =
        extensions(g, rule, running, values.get("logits").items<float>(), count);
    const size_t length = candidates[0].tokens.size();
    running.clear();
    for (size_t rank = 0; rank < candidates.size(); ++rank) {
      Beam& beam = candidates[rank];
      if (!g.is_end(beam.tokens.back()) && length < g.max_length) {
        if (running.size() < g.beams) running.push_back(std::move(beam));
      } else if (rank < g.beams) {
        finished.push_back({std::move(beam.tokens), g.final_score(beam.score, length)});
      }
    }
    std::stable_sort(finished.begin(), finished.end(),
                     [](auto& a, auto& b) { return a.score > b.score; });
    finished.resize(std::min(finished.size(), g.beams));
    if (running.empty()) break;
    const bool may_improve =
        finished.size() < g.beams ||
        (!g.stops_early && g.final_score(running[0].score, length) > finished.back().score);
    if (!may_improve) break;
    step(task, values, running);
  }
  const Ids& best = finished[0].tokens;
  return {best.begin() + g.prompt_size, best.end() - g.is_end(best.back())};
}

}  // namespace depute::tasks
