#include "harness.hpp"

#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <thread>

#include "depute/flatbuffer.hpp"
#include "depute/generate.h"
#include "depute/train.h"
#include "kernels/support/dtype.hpp"
#include "runtime/loader/schema.hpp"

namespace fuzz {
namespace {

using depute::flat::Table;
namespace schema = depute::schema;

constexpr size_t kMostArguments = 32, kMostMethods = 8, kMostInputBytes = 1 << 17;

// Zeros are valid as indices, small numbers reach most paths, and extremes test the checks.
enum Filling { kZeros, kSmall, kExtreme };

char* copy_of(std::string_view bytes) {
  return static_cast<char*>(std::memcpy(std::malloc(bytes.size()), bytes.data(), bytes.size()));
}

uint32_t next(uint32_t& random) { return (random = random * 1664525 + 1013904223) >> 8; }

void fill(depute_argument& tensor, size_t count, Filling filling, uint32_t& random) {
  constexpr double kExtremes[] = {0, 1, -1, 2, 7, -3, 0.5, 255, 1e9, -1e30, 9e18, NAN, INFINITY};
  constexpr size_t kPeriod = 37;
  const size_t item = depute_dtype_size(tensor.dtype);
  char* data = static_cast<char*>(tensor.data = std::calloc(count, item));
  if (filling == kZeros) return;
  double values[kPeriod];
  for (double& value : values) {
    value = filling == kSmall ? next(random) % 4 / 2.0 : kExtremes[next(random) % 13];
  }
  values[0] = filling == kExtreme;
  depute::convert(values, depute::DType::kFloat64, data, depute::DType(tensor.dtype),
                  std::min(count, kPeriod));
  for (size_t at = kPeriod; at < count; at *= 2) {
    std::memcpy(data + at * item, data, std::min(at, count - at) * item);
  }
}

size_t count_of(const depute_argument& tensor) {
  return depute::product({tensor.sizes, static_cast<size_t>(tensor.rank)});
}

// False if it is too large to be worth running.
bool make_input(depute_module* module, const char* method, size_t index, Filling filling,
                uint32_t& random, depute_argument& input) {
  int64_t least[DEPUTE_MAX_RANK];
  const char* name;
  if (depute_describe_input(module, method, index, &input) ||
      depute_input_details(module, method, index, &name, least)) {
    std::abort();
  }
  random += std::strlen(name);
  if (input.kind != DEPUTE_TENSOR) return true;
  for (int32_t dim = 0; filling != kZeros && dim < input.rank; ++dim) {
    if (least[dim] < 0 || least[dim] >= input.sizes[dim]) continue;
    input.sizes[dim] -= next(random) % (input.sizes[dim] - least[dim] + 1);
  }
  if (count_of(input) * depute_dtype_size(input.dtype) > kMostInputBytes) return false;
  fill(input, count_of(input), filling, random);
  return true;
}

// A valid file may ask for hours of work. Its runs are cancelled, as an application's would be, so
// a timeout means work that cannot be stopped.
class Watchdog {
 public:
  static void watch(depute_module* module) {
    static Watchdog& self = *new Watchdog;
    const std::lock_guard lock(self.mutex_);
    self.module_ = module, self.ticks_ = 0;
  }

 private:
  Watchdog() { std::thread(&Watchdog::tick, this).detach(); }
  void tick() {
    for (;; std::this_thread::sleep_for(std::chrono::milliseconds(250))) {
      const std::lock_guard lock(mutex_);
      if (module_ && ++ticks_ > 4) depute_cancel(module_);
    }
  }

  std::mutex mutex_;
  depute_module* module_ = nullptr;
  int ticks_ = 0;
};

struct Results {
  size_t count = 0;
  depute_argument of[kMostArguments] = {};
};

bool run(depute_module* module, const char* method, Filling filling, uint32_t random,
         Results& results) {
  size_t count;
  if (depute_method_arity(module, method, &count, &results.count)) std::abort();
  if (count > kMostArguments || results.count > kMostArguments) return false;
  depute_argument inputs[kMostArguments] = {};
  bool ran = true;
  for (size_t i = 0; ran && i < count; ++i) {
    ran = make_input(module, method, i, filling, random, inputs[i]);
  }
  Watchdog::watch(module);
  ran = ran && depute_run(module, method, inputs, count, results.of, results.count) == DEPUTE_OK;
  Watchdog::watch(nullptr);
  for (size_t i = 0; ran && i < results.count; ++i) {
    const depute_argument& output = results.of[i];
    if (output.kind != DEPUTE_TENSOR) continue;
    const size_t size = count_of(output) * depute_dtype_size(output.dtype);
    std::free(copy_of({static_cast<const char*>(output.data), size}));
  }
  for (size_t i = 0; i < count; ++i) std::free(inputs[i].data);
  return ran;
}

void generate(depute_module* module) {
  depute_generator* generator;
  if (depute_generator_create(module, &generator)) return;
  const int64_t prompt[] = {1, 0, 2, 1, 0};
  const depute_sampling sampling = {sizeof(sampling), 0.8, 5, 0.9, 1.2, 1, 1, 1};
  depute_status status = depute_generator_feed(generator, prompt, 5, &sampling);
  int64_t token;
  for (int i = 0; i < 5 && status == DEPUTE_OK; ++i) {
    status = depute_generator_next(generator, &token);
  }
  depute_generator_free(generator);
}

void train(depute_module* module, uint32_t random) {
  const depute_optimizer adam = {sizeof(adam), DEPUTE_ADAM, 0.1, 0.1, 0, 0.9, 0.999, 1e-8};
  depute_trainer* trainer;
  if (depute_trainer_create(module, &adam, &trainer)) return;
  size_t count, outputs;
  if (depute_method_arity(module, "gradients", &count, &outputs)) std::abort();
  depute_argument inputs[kMostArguments] = {};
  bool fits = count <= kMostArguments;
  for (size_t i = 0; fits && i < count; ++i) {
    fits = make_input(module, "gradients", i, kZeros, random, inputs[i]);
  }
  if (fits) depute_trainer_step(trainer, inputs, count, nullptr);
  for (depute_argument& input : inputs) std::free(input.data);
  depute_trainer_free(trainer);
}

// Seeds give outputs spare capacity so that other shapes fit, but that would hide an overrun. This
// shrinks the first method's outputs to exactly the sizes that a run has produced.
bool tighten(char* program, size_t size, const Results& results) {
  const depute::flat::Buffer buffer(program, size);
  const Table plan = buffer.root().vector<Table>(schema::program::kPlans)[0];
  bool changed = false;
  for (size_t i = 0; i < results.count; ++i) {
    const int32_t index = plan.vector<int32_t>(schema::plan::kOutputs)[i];
    const Table tensor = plan.vector<Table>(schema::plan::kValues)[index].table(1);
    const auto sizes = tensor.vector<int32_t>(schema::tensor::kSizes);
    const depute_argument& result = results.of[i];
    if (result.kind != DEPUTE_TENSOR || sizes.size() != static_cast<size_t>(result.rank)) continue;
    for (int32_t dim = 0; dim < result.rank; ++dim) {
      const int32_t exact = result.sizes[dim];
      changed |= exact != sizes[dim];
      std::memcpy(const_cast<char*>(static_cast<const char*>(sizes.bytes())) + 4 * dim, &exact, 4);
    }
  }
  return changed;
}

}  // namespace

depute_load_options small_options() {
  static const depute_limits limits = {sizeof(limits), 1 << 20, 0, 0, 64, 64, 20000, 8};
  depute_load_options options{};
  options.struct_size = sizeof(options);
  options.threads = 1;
  // A mutant must get past the checksum to reach the parsers.
  options.flags = DEPUTE_LOAD_SKIP_CHECKSUM;
  options.limits = &limits;
  options.log = [](void*, depute_log_level, const char*) {};
  return options;
}

Loaded::Loaded(std::string_view program_bytes, std::string_view weights_bytes)
    : program(copy_of(program_bytes)) {
  depute_load_options options = small_options();
  // Backends need more than the portable kernels' seeds do.
  static const char* const memory = std::getenv("DEPUTE_FUZZ_MEMORY");
  depute_limits limits = *options.limits;
  if (memory) limits.memory = std::strtoull(memory, nullptr, 10);
  options.limits = &limits;
  if (!weights_bytes.empty()) {
    options.weights = {weights = copy_of(weights_bytes), weights_bytes.size()};
  }
  // Nearly all mutants fail that, so only a few are asked.
  options.verify = program_bytes.size() % 32 == 1;
  if (!depute_load_bytes(program, program_bytes.size(), &options, &module)) return;
  if (!*depute_last_error()) std::abort();
  options.verify = false;
  if (program_bytes.size() % 32 == 1)
    depute_load_bytes(program, program_bytes.size(), &options, &module);
}

Loaded::~Loaded() {
  depute_free(module);
  std::free(program);
  std::free(weights);
}

int load_and_run(std::string_view program, std::string_view weights) {
  const Loaded loaded(program, weights);
  if (!loaded.module) return 0;
  depute_module* module = loaded.module;
  const uint32_t seed = program.size();
  depute_seed(module, seed);
  int ran = 0;
  for (size_t i = 0; i < std::min(depute_method_count(module), kMostMethods); ++i) {
    const char* method = depute_method_name(module, i);
    bool tightened = i > 0;
    for (Filling filling : {kSmall, kZeros, kExtreme}) {
      Results results;
      if (!run(module, method, filling, seed, results)) continue;
      ++ran;
      if (std::exchange(tightened, true)) continue;
      char* exact = copy_of(program);
      if (tighten(exact, program.size(), results)) {
        const Loaded again({exact, program.size()}, weights);
        Results unused;
        if (again.module) run(again.module, method, filling, seed, unused);
      }
      std::free(exact);
    }
  }
  depute_reset(module);
  if (depute_method_count(module) > 2) generate(module), train(module, seed);
  return ran;
}

}  // namespace fuzz
