// Implements train.h. A step runs the file's method "gradients", which returns the loss and each
// trained parameter's gradient, and then applies the optimizer.
#include <cmath>

#include "runtime/api/api.hpp"
#include "runtime/host/trained_weights.hpp"
#include "runtime/training/optimizer.hpp"

using namespace depute;

// On failure, the methods leave their error message in the module's context.
struct depute_trainer {
  explicit depute_trainer(depute_module& module)
      : module(module), ctx(module.executor->context()), weights(*module.executor) {}

  Status start(const depute_optimizer& given) {
    DEPUTE_TRY(set_optimizer(given));
    DEPUTE_TRY(ctx.platform().check_files(false, ctx.message()));
    DEPUTE_TRY(weights.find());
    DEPUTE_TRY(ctx.platform().check_files(true, ctx.message()));
    method = module.executor->find("gradients");
    const size_t outputs = method ? method->outputs().size() : 0;
    bool valid = outputs > 1 && outputs - 1 <= weights.tensors().size();
    for (size_t i = 0; valid && i + 1 < outputs; ++i) {
      valid = weights.tensors()[i]->type() == DType::kFloat32;
      moments.emplace_back(moment_count(optimizer) * weights.tensors()[i]->numel());
    }
    return valid ? Status{} : ctx.damaged("the file's gradients are damaged. Export it again");
  }

  Status set_optimizer(const depute_optimizer& o) {
    if (o.kind < DEPUTE_SGD || o.kind > DEPUTE_ADAMW) {
      return ctx.invalid("there is no optimizer of the kind ", o.kind);
    }
    const auto within = [&](const char* name, double value, double least, double end) {
      if (value >= least && value < end) return Status{};
      return ctx.invalid(name, " is ", value, ", but it must be ", least ? "above 0" : "from 0",
                         end == 1 ? " and below 1" : " and finite");
    };
    DEPUTE_TRY(within("the learning rate", o.learning_rate, 0, HUGE_VALF));
    DEPUTE_TRY(within("the weight decay", o.weight_decay, 0, HUGE_VALF));
    DEPUTE_TRY(within("the momentum", o.momentum, 0, HUGE_VALF));
    if (o.kind != DEPUTE_SGD) {
      DEPUTE_TRY(within("beta1", o.beta1, 0, 1));
      DEPUTE_TRY(within("beta2", o.beta2, 0, 1));
      // With an epsilon of 0, a weight whose gradient is 0 would become NaN.
      DEPUTE_TRY(within("epsilon", o.epsilon, 1e-38, HUGE_VALF));
    }
    optimizer = o;
    return {};
  }

  Status apply(Arguments gradients) {
    if (gradients.size() != moments.size()) {
      return ctx.invalid("got ", gradients.size(), " gradients, but ", moments.size(),
                         " parameters are trained");
    }
    for (size_t i = 0; i < moments.size(); ++i) {
      DEPUTE_TRY(check(i, gradients[i], *weights.tensors()[i]));
    }
    ++steps;
    for (size_t i = 0; i < moments.size(); ++i) {
      Tensor& weight = *weights.tensors()[i];
      update(optimizer, steps, {weight.as<float>(), static_cast<size_t>(weight.numel())},
             static_cast<const float*>(gradients[i].data), moments[i].data());
    }
    return {};
  }

  Status check(size_t index, const depute_argument& gradient, const Tensor& weight) {
    const size_t count = weight.numel();
    if (gradient.kind != DEPUTE_TENSOR || gradient.dtype != DEPUTE_FLOAT32 || gradient.strides ||
        Sizes(gradient.sizes, gradient.rank) != weight.shape() || (count && !gradient.data)) {
      return ctx.invalid("gradient ", index, " must be a dense float32", weight.shape());
    }
    if (all_finite({static_cast<const float*>(gradient.data), count})) return {};
    return ctx.invalid("gradient ", index, " holds NaN or infinity, so no weight was changed. ",
                       "Check the batch, or lower the learning rate");
  }

  Status run_and_apply(Arguments inputs, float* loss) {
    DEPUTE_TRY(module.executor->run(*method, inputs));
    results.clear();
    for (const Value* output : method->outputs()) results.push_back(describe(*output, false));
    if (results[0].dtype != DEPUTE_FLOAT32 || results[0].rank != 0 || !results[0].data) {
      return ctx.damaged("the file's loss is no single float32. Export it again");
    }
    if (loss) std::memcpy(loss, results[0].data, sizeof(float));
    return apply({results.data() + 1, results.size() - 1});
  }

  // A failed step restores the model's mutable buffers. Otherwise a single NaN would stay in batch
  // norm's running statistics for good.
  Status step(Arguments inputs, float* loss) {
    const auto buffers =
        Span(weights.tensors().data(), weights.tensors().size()).from(moments.size());
    backup.clear();
    for (const Tensor* buffer : buffers) backup.append(buffer->as<char>(), buffer->nbytes());
    const Status status = run_and_apply(inputs, loss);
    if (status.ok()) return status;
    size_t at = 0;
    for (Tensor* buffer : buffers) at += backup.copy(buffer->as<char>(), buffer->nbytes(), at);
    return status;
  }

  Status load(const char* path) {
    FileBytes file;
    DEPUTE_TRY(file.read(path, ctx.message()));
    if (const Status status = weights.load(file.bytes(), false); !status.ok()) {
      return ctx.message().prepend({path, ": "}), status;
    }
    steps = 0;
    for (std::vector<float>& state : moments) std::fill(state.begin(), state.end(), 0);
    return {};
  }

  depute_module& module;
  Context& ctx;
  TrainedWeights weights;
  Method* method = nullptr;
  depute_optimizer optimizer{};
  int64_t steps = 0;
  std::vector<std::vector<float>> moments;
  std::vector<depute_argument> results;
  std::string backup;
};

namespace {

template <class Work>
depute_status with_lock(depute_trainer* trainer, const Work& work) {
  return without_exceptions([&] {
    if (!trainer) return refuse({"the trainer is null"});
    const ModuleLock lock(trainer->module);
    const Status status = work();
    if (!status.ok()) last_error = trainer->ctx.message();
    return status;
  });
}

}  // namespace

depute_status depute_trainer_create(depute_module* module, const depute_optimizer* optimizer,
                                    depute_trainer** result) {
  if (result) *result = nullptr;
  if (!module || !optimizer || !result) return refuse({"an argument is null"}).code;
  if (!DEPUTE_HAS(optimizer, epsilon)) return refuse({"set the optimizer's struct_size"}).code;
  return without_exceptions([&] {
    auto trainer = std::make_unique<depute_trainer>(*module);
    const Status status{with_lock(trainer.get(), [&] { return trainer->start(*optimizer); })};
    if (status.ok()) *result = trainer.release();
    return status;
  });
}

void depute_trainer_free(depute_trainer* trainer) { delete trainer; }

depute_status depute_trainer_set_learning_rate(depute_trainer* trainer, double learning_rate) {
  return with_lock(trainer, [&] {
    depute_optimizer changed = trainer->optimizer;
    changed.learning_rate = learning_rate;
    return trainer->set_optimizer(changed);
  });
}

depute_status depute_trainer_step(depute_trainer* trainer, const depute_argument* inputs,
                                  size_t input_count, float* loss) {
  return with_lock(trainer, [&] { return trainer->step({inputs, input_count}, loss); });
}

depute_status depute_trainer_apply(depute_trainer* trainer, const depute_argument* gradients,
                                   size_t count) {
  return with_lock(trainer, [&] { return trainer->apply({gradients, count}); });
}

depute_status depute_trainer_save(depute_trainer* trainer, const char* path) {
  return with_lock(trainer, [&] { return trainer->weights.save(path ? path : ""); });
}

depute_status depute_trainer_load(depute_trainer* trainer, const char* path) {
  return with_lock(trainer, [&] { return trainer->load(path ? path : ""); });
}
