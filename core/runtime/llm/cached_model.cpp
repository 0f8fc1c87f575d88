#include "runtime/llm/cached_model.hpp"

#include <numeric>

namespace depute {
namespace {

constexpr size_t kUnlimited = SIZE_MAX;
// A checkpoint is a copy of the model's state, from which the next prompt can resume. It is taken
// this many tokens before a prompt's end, since a chat template may end a prompt with a few tokens
// that the next prompt lacks.
constexpr size_t kCheckpointMargin = 8;

depute_argument integers(const int64_t* data, std::initializer_list<int64_t> sizes) {
  depute_argument tensor{};
  tensor.kind = DEPUTE_TENSOR, tensor.dtype = DEPUTE_INT64;
  tensor.data = const_cast<int64_t*>(data);
  for (int64_t size : sizes) tensor.sizes[tensor.rank++] = size;
  return tensor;
}

bool is_tensor(const depute_argument& value, depute_dtype dtype, int32_t rank) {
  return value.kind == DEPUTE_TENSOR && value.dtype == dtype && value.rank == rank;
}

Status not_a_language_model() {
  return last_error.fail(
      DEPUTE_INVALID_FILE,
      {"the file is no language model: it lacks the methods that generating "
       "needs. Write one with `depute export hf:REPO`, or with depute.llm.export"});
}

// Runs a method and fills `logits` from the end of its output if `last`, or else from the start.
Status run_for_logits(depute_module* module, const char* method, Span<const depute_argument> inputs,
                      bool last, Span<float> logits) {
  depute_argument result{};
  DEPUTE_TRY(Status{depute_run(module, method, inputs.data(), inputs.size(), &result, 1)});
  if (result.kind != DEPUTE_TENSOR || result.dtype != DEPUTE_FLOAT32) return not_a_language_model();
  const size_t count = product({result.sizes, size_t(result.rank)});
  if (count < logits.size()) return not_a_language_model();
  std::copy_n(static_cast<const float*>(result.data) + (last ? count - logits.size() : 0),
              logits.size(), logits.data());
  return {};
}

}  // namespace

size_t CachedModel::constant(const char* method, size_t otherwise) const {
  depute_argument value{};
  const bool is_given = module_->executor->find(method) &&
                        !depute_run(module_, method, nullptr, 0, &value, 1) &&
                        value.kind == DEPUTE_INT && value.integer >= 0;
  return is_given ? value.integer : otherwise;
}

Status CachedModel::describe() {
  depute_argument tokens{}, logits{}, recent{};
  size_t stop_count = 0, inputs = 0;
  if (depute_describe_input(module_, has_prefill_ ? "prefill" : "forward", 0, &tokens) ||
      depute_describe_output(module_, "forward", 0, &logits) ||
      depute_method_arity(module_, "get_eos_ids", &inputs, &stop_count) ||
      !is_tensor(tokens, DEPUTE_INT64, 2) || logits.kind != DEPUTE_TENSOR || logits.rank < 1 ||
      logits.dtype != DEPUTE_FLOAT32 || tokens.sizes[1] < 1 || logits.sizes[logits.rank - 1] < 1 ||
      context_ < std::max<size_t>(tokens.sizes[1], 2)) {
    return not_a_language_model();
  }
  chunk_ = tokens.sizes[1], vocabulary_ = logits.sizes[logits.rank - 1];
  std::vector<depute_argument> stops(stop_count);
  DEPUTE_TRY(Status{depute_run(module_, "get_eos_ids", nullptr, 0, stops.data(), stop_count)});
  for (const depute_argument& stop : stops) {
    if (stop.kind == DEPUTE_INT) stop_tokens_.push_back(stop.integer);
    if (!is_tensor(stop, DEPUTE_INT64, 1)) continue;
    const auto* ids = static_cast<const int64_t*>(stop.data);
    stop_tokens_.insert(stop_tokens_.end(), ids, ids + stop.sizes[0]);
  }
  if (module_->executor->find("recent_logits") &&
      !depute_describe_output(module_, "recent_logits", 0, &recent) &&
      is_tensor(recent, DEPUTE_FLOAT32, 2) && size_t(recent.sizes[1]) == vocabulary_) {
    recent_rows_ = std::min<size_t>(recent.sizes[0], chunk_);
  }
  return {};
}

Status CachedModel::open(depute_module* module) {
  const Executor& executor = *(module_ = module)->executor;
  const Method* forward = executor.find("forward");
  if (!forward) return not_a_language_model();
  has_prefill_ = executor.find("prefill"), sees_ = executor.find("see");
  is_executorchs_ = !forward->metadata();
  context_ = constant("get_max_context_len", 0);
  // A file that ExecuTorch exported does not describe its state, so it is never rolled back.
  max_rollback_ = constant("get_max_rollback", is_executorchs_ ? 0 : kUnlimited);
  ring_length_ = constant("get_ring_len", 0);
  short_context_ = constant("get_short_context_len", kUnlimited);
  DEPUTE_TRY(describe());
  buffers_.find(executor, constant("get_state_count", 0), context_);
  logits_.resize(std::max<size_t>(recent_rows_, 1) * vocabulary_);
  return {};
}

bool CachedModel::can_roll_back(size_t count) const {
  return end_ - count <= max_rollback_ || end_ <= ring_length_;
}

size_t CachedModel::reusable(TokenIds text) const {
  if (text.empty() || is_long(text.size()) != cached_is_long_) return 0;
  // The last token is always run again, because its logits are needed.
  const size_t count =
      std::min(common_prefix(text, {cached_.data(), cached_.size()}), text.size() - 1);
  if (can_roll_back(count)) return count;
  return checkpoint_.filled.count <= count ? checkpoint_.filled.count : 0;
}

bool CachedModel::knows(TokenIds text) const {
  return text.size() + known_rows_ > cached_.size() &&
         common_prefix(text, {cached_.data(), cached_.size()}) == text.size();
}

Span<const float> CachedModel::logits_after(TokenIds text) const {
  return {&logits_[(text.size() + known_rows_ - 1 - cached_.size()) * vocabulary_], vocabulary_};
}

// Truncates the state to its first `count` tokens. `length` is the length of the text to be run.
Status CachedModel::rewind(size_t count, size_t length) {
  cached_.resize(count), known_rows_ = 0;
  if (count < checkpoint_.filled.count) checkpoint_.filled = {};
  if (count && !can_roll_back(count)) {
    const ModuleLock lock(*module_);
    const char* from = checkpoint_.bytes.data();
    for (const Span<char> piece : buffers_.pieces(checkpoint_.filled, false)) {
      std::memcpy(piece.data(), from, piece.size());
      from += piece.size();
    }
    end_ = checkpoint_.filled.end;
  }
  if (count) return {};
  if (is_executorchs_ && end_) DEPUTE_TRY(Status{depute_reset(module_)});
  end_ = 0, cached_is_long_ = is_long(length);
  if (short_context_ == kUnlimited) return {};
  const int64_t size = length;
  const depute_argument input = integers(&size, {1});
  depute_argument ignored{};
  return {depute_run(module_, "set_length", &input, 1, &ignored, 1)};
}

void CachedModel::take_checkpoint() {
  const ModuleLock lock(*module_);
  checkpoint_.filled = {}, checkpoint_.bytes.clear();
  for (const Span<char> piece : buffers_.pieces({cached_.size(), end_}, false)) {
    checkpoint_.bytes.insert(checkpoint_.bytes.end(), piece.begin(), piece.end());
  }
  checkpoint_.filled = {cached_.size(), end_};
}

// Runs as many of the tokens as one call can take.
Status CachedModel::run_chunk(TokenIds tokens) {
  const size_t start = cached_.size();
  size_t count = std::min(tokens.size(), chunk_), padded = count;
  if (has_prefill_ && count < chunk_) {
    // The `prefill` method takes exactly `chunk_` tokens, so fewer are padded or run one at a time.
    // Padding is safe if later tokens can overwrite it in the cache. A padded run returns the
    // logits of the padding, so the last real token is left for a later call of `forward`.
    const bool pads = count > 2 && start + chunk_ <= std::min(context_, short_context_) &&
                      max_rollback_ == kUnlimited;
    count = pads ? count - 1 : 1, padded = pads ? chunk_ : 1;
  }
  std::vector<int64_t> ids(tokens.begin(), tokens.begin() + count), positions(padded);
  ids.resize(padded, ids.back());
  std::iota(positions.begin(), positions.end(), start);
  const int64_t size = padded;
  const depute_argument inputs[] = {integers(ids.data(), {1, size}),
                                    integers(positions.data(), {is_executorchs_ ? 1 : size})};
  const size_t end = std::max(end_, start + padded);
  // If this run fails, it may leave the state half written. For a model with limited rollback, set
  // `end_` so that `can_roll_back` fails until the run succeeds.
  end_ = max_rollback_ == kUnlimited ? end : kUnlimited;
  DEPUTE_TRY(run_for_logits(module_, has_prefill_ && padded > 1 ? "prefill" : "forward", inputs,
                            true, {logits_.data(), vocabulary_}));
  cached_.insert(cached_.end(), ids.begin(), ids.begin() + count), end_ = end;
  return {};
}

Status CachedModel::run(TokenIds text, TokenIds guesses, bool is_prompt) {
  DEPUTE_TRY(rewind(reusable(text), text.size()));
  if (is_prompt && max_rollback_ != kUnlimited && buffers_.exist()) {
    const size_t mark = text.size() - std::min(text.size(), kCheckpointMargin);
    // Run up to the checkpoint. With a `prefill` method, stop after the last full chunk, since a
    // partial chunk would run token by token.
    while (cached_.size() + (has_prefill_ ? chunk_ : 1) <= mark) {
      DEPUTE_TRY(run_chunk(text.first(mark).from(cached_.size())));
    }
    if (cached_.size() <= mark) take_checkpoint();
  }
  const size_t longest = cached_is_long_ ? context_ : std::min(context_, short_context_);
  const size_t guessed = std::min({guesses.size(), max_guesses(), longest - text.size()});
  if (!guessed || text.size() - cached_.size() > 1) {
    while (cached_.size() < text.size()) DEPUTE_TRY(run_chunk(text.from(cached_.size())));
    known_rows_ = 1;
    return {};
  }
  std::vector<int64_t> tokens{text.back()};
  tokens.insert(tokens.end(), guesses.begin(), guesses.begin() + guessed);
  DEPUTE_TRY(run_chunk({tokens.data(), tokens.size()}));
  DEPUTE_TRY(run_for_logits(module_, "recent_logits", {}, false,
                            {logits_.data(), tokens.size() * vocabulary_}));
  known_rows_ = tokens.size();
  return {};
}

}  // namespace depute
