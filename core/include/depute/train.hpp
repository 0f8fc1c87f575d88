// The experimental C++17 API for training: a thin layer over train.h that throws on failure.
#pragma once

#include "depute/module.hpp"
#include "depute/train.h"

namespace depute {
inline namespace v1 {

DEPUTE_EXPERIMENTAL inline depute_optimizer sgd(double learning_rate, double momentum = 0,
                                                double weight_decay = 0) {
  return {sizeof(depute_optimizer), DEPUTE_SGD, learning_rate, weight_decay, momentum, 0, 0, 0};
}

DEPUTE_EXPERIMENTAL inline depute_optimizer adam(double learning_rate, double weight_decay = 0) {
  return {sizeof(depute_optimizer), DEPUTE_ADAM, learning_rate, weight_decay, 0, 0.9, 0.999, 1e-8};
}

// Trains a module's weights in place. The module must outlive the trainer.
class DEPUTE_EXPERIMENTAL Trainer {
 public:
  Trainer(Module& module, const depute_optimizer& optimizer) {
    depute_trainer* trainer = nullptr;
    check(depute_trainer_create(module.handle(), &optimizer, &trainer));
    trainer_.reset(trainer);
  }

  // Trains on one batch, and returns the loss from before the update.
  float step(const std::vector<depute_argument>& inputs) {
    float loss = 0;
    check(depute_trainer_step(trainer_.get(), inputs.data(), inputs.size(), &loss));
    return loss;
  }
  void apply(const std::vector<depute_argument>& gradients) {
    check(depute_trainer_apply(trainer_.get(), gradients.data(), gradients.size()));
  }
  void set_learning_rate(double rate) {
    check(depute_trainer_set_learning_rate(trainer_.get(), rate));
  }
  void save(const std::string& path) { check(depute_trainer_save(trainer_.get(), path.c_str())); }
  void load(const std::string& path) { check(depute_trainer_load(trainer_.get(), path.c_str())); }

 private:
  std::unique_ptr<depute_trainer, void (*)(depute_trainer*)> trainer_{nullptr, depute_trainer_free};
};

}  // namespace v1
}  // namespace depute
