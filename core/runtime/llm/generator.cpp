// Implements generate.h: the loop that runs a language model and tracks what its KV cache holds.
// The file's method `forward(tokens, positions)` writes the cache and returns the next token's
// logits. With static shapes it takes one token, and `prefill` takes a chunk of a fixed size.
#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/api/api.hpp"
#include "runtime/llm/sampler.hpp"

namespace depute {
namespace {

// Allows one generator per module, since a second would silently overwrite the first one's cache.
bool set_claimed(const depute_module* module, bool claimed) {
  static auto& modules = *new std::set<const depute_module*>;
  const std::lock_guard lock(process_mutex());
  return claimed ? modules.insert(module).second : modules.erase(module);
}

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

}  // namespace

class GenerationLoop {
 public:
  ~GenerationLoop() {
    if (module_) set_claimed(module_, false);
  }

  Status open(depute_module* module) {
    if (!module) return refuse({"the module is null"});
    depute_argument context{}, stops{}, tokens{}, logits{};
    static_shapes_ = module->executor->find("prefill");
    if (depute_run(module, "get_max_context_len", nullptr, 0, &context, 1) ||
        depute_run(module, "get_eos_ids", nullptr, 0, &stops, 1) ||
        depute_describe_input(module, static_shapes_ ? "prefill" : "forward", 0, &tokens) ||
        depute_describe_output(module, "forward", 0, &logits) || context.kind != DEPUTE_INT ||
        !is_tensor(stops, DEPUTE_INT64, 1) || !is_tensor(tokens, DEPUTE_INT64, 2) ||
        !is_tensor(logits, DEPUTE_FLOAT32, 1) || tokens.sizes[1] < 1 ||
        context.integer < std::max<int64_t>(tokens.sizes[1], 2)) {
      return last_error.fail(
          DEPUTE_INVALID_FILE,
          {"the file is no language model: it lacks the methods that generating needs. Write "
           "one with `depute export hf:REPO`, or with depute.llm.export"});
    }
    if (!set_claimed(module, true)) {
      return refuse({"the module already has a generator; free that, or load the file again"});
    }
    module_ = module;
    context_ = context.integer, chunk_ = tokens.sizes[1];
    stops_.resize(stops.sizes[0]);
    std::copy_n(static_cast<const int64_t*>(stops.data), stops_.size(), stops_.begin());
    logits_.resize(logits.sizes[0]);
    return {};
  }

  Status feed(Span<const int64_t> text, const depute_sampling& settings) {
    DEPUTE_TRY(check_settings(settings));
    if (text.empty()) return refuse({"the prompt is empty; give at least one token"});
    for (int64_t token : text) {
      if (static_cast<uint64_t>(token) < logits_.size()) continue;
      return refuse(
          {"the prompt has the token ", token, ", but the model's are 0 to ", logits_.size() - 1});
    }
    const size_t common =
        std::mismatch(text.begin(), text.end(), text_.begin(), text_.end()).first - text.begin();
    if (const size_t count = text.size() - (settings.sinks ? common : 0); count > context_) {
      return refuse({"the prompt has ", count, " tokens, but the context holds ", context_,
                     ". Shorten it, or export with a larger --context"});
    }
    // The last token is always run again, because its logits are needed.
    const size_t reusable = std::min(common, text.size() - 1);
    // If the new prompt lacks the dropped tokens, only the sinks' cache entries stay valid.
    if (dropped_ && (settings.sinks != settings_.sinks || reusable < settings_.sinks + dropped_)) {
      cached_ = std::min(cached_, settings_.sinks), dropped_ = 0;
    }
    cached_ = std::min(cached_, reusable - dropped_);
    text_.assign(text.begin(), text.end());
    sampler_.start(settings_ = settings);
    stopped_ = false;
    return {};
  }

  Status next(int64_t& token) {
    if (text_.empty()) return refuse({"there is no prompt; feed one first"});
    const bool full = text_.size() - dropped_ > context_;
    if (stopped_ || (full && !settings_.sinks)) {
      token = stopped_ ? DEPUTE_STOPPED : DEPUTE_CONTEXT_FULL;
      return {};
    }
    // The context is full, so drop older tokens after the sinks. Cached keys depend on their
    // positions, in ways that differ between models, so the tokens that are kept must be run again.
    if (full) {
      const size_t window = context_ - settings_.sinks;
      dropped_ = text_.size() - settings_.sinks - std::clamp(pending(), window / 2, window);
      cached_ = std::min(cached_, settings_.sinks);
    }
    while (pending()) DEPUTE_TRY(run_next_chunk());
    const std::optional<int64_t> picked = sampler_.pick(logits_, text_);
    if (!picked) {
      --cached_;
      return last_error.fail(
          DEPUTE_BACKEND_FAILED,
          {"the model's scores hold NaN or infinity; export it in a wider type"});
    }
    stopped_ = !settings_.ignore_stop && std::count(stops_.begin(), stops_.end(), *picked);
    text_.push_back(*picked);
    token = stopped_ ? int64_t{DEPUTE_STOPPED} : *picked;
    return {};
  }

  size_t pending() const { return text_.size() - dropped_ - cached_; }

 private:
  Status check_settings(const depute_sampling& s) const {
    const auto within = [](double x, double most) { return x >= 0 && x <= most; };
    if (!within(s.temperature, 1e6) || !within(s.repetition_penalty, 1e6) || !within(s.top_p, 1)) {
      return refuse({"the temperature is ", s.temperature, ", the repetition penalty ",
                     s.repetition_penalty, " and top-p ", s.top_p,
                     "; each must be from 0, and top-p at most 1"});
    }
    if (s.sinks <= (context_ - 1) / 2) return {};
    return refuse(
        {"there are ", s.sinks, " sinks; a context of ", context_, " allows ", (context_ - 1) / 2});
  }

  Status run_next_chunk() {
    size_t count = std::min(pending(), chunk_), padded = count;
    const char* method = "forward";
    // A fixed-size prefill is padded. Later tokens overwrite the padding's cache entries.
    if (static_shapes_) {
      count = std::min(pending() - 1, chunk_);
      const bool prefills = count > 1 && cached_ + chunk_ <= context_;
      if (prefills) method = "prefill";
      count = prefills ? count : 1, padded = prefills ? chunk_ : 1;
    }
    tokens_.resize(padded), positions_.resize(padded);
    for (size_t i = 0; i < padded; ++i) {
      const size_t at = cached_ + std::min(i, count - 1);
      tokens_[i] = text_[at < settings_.sinks ? at : at + dropped_];
      positions_[i] = cached_ + i;
    }
    const int64_t size = padded;
    const depute_argument inputs[] = {integers(tokens_.data(), {1, size}),
                                      integers(positions_.data(), {size})};
    depute_argument logits{};
    logits.data = logits_.data(), logits.capacity = logits_.size() * sizeof(float);
    DEPUTE_TRY(Status{depute_run(module_, method, inputs, 2, &logits, 1)});
    cached_ += count;
    return {};
  }

  depute_module* module_ = nullptr;
  size_t context_ = 0, chunk_ = 0;
  bool static_shapes_ = false, stopped_ = false;
  depute_sampling settings_ = {};
  Sampler sampler_;
  // The model sees `text_` without the `dropped_` tokens that follow the attention sinks. The first
  // `cached_` of the tokens that it sees are in its cache.
  std::vector<int64_t> text_;
  size_t dropped_ = 0, cached_ = 0;
  std::vector<int64_t> stops_, tokens_, positions_;
  std::vector<float> logits_;
};

}  // namespace depute

using namespace depute;

struct depute_generator : GenerationLoop {};

depute_status depute_generator_create(depute_module* module, depute_generator** generator) {
  return without_exceptions([&] {
    if (!generator) return refuse({"there is nowhere to put the generator"});
    *generator = nullptr;
    auto created = std::make_unique<depute_generator>();
    DEPUTE_TRY(created->open(module));
    *generator = created.release();
    return Status{};
  });
}

void depute_generator_free(depute_generator* generator) { delete generator; }

depute_status depute_generator_feed(depute_generator* generator, const int64_t* tokens,
                                    size_t count, const depute_sampling* given) {
  return without_exceptions([&] {
    if (!generator || (count && !tokens)) return refuse({"the generator or its prompt is null"});
    depute_sampling settings;
    DEPUTE_TRY(read_struct(given, "sampling's", settings));
    return generator->feed({tokens, count}, settings);
  });
}

depute_status depute_generator_next(depute_generator* generator, int64_t* token) {
  return without_exceptions([&] {
    return generator && token ? generator->next(*token)
                              : refuse({"the generator or token is null"});
  });
}

size_t depute_generator_pending(const depute_generator* generator) {
  return generator ? generator->pending() : 0;
}
