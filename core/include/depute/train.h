/* The experimental C API that trains a model. Its file must come from `depute.training.export`.
 *
 * Use a trainer from one thread at a time, and free it before its module. Other threads may run the
 * module meanwhile: they see the weights from before or after a step, never from during one.
 * Bare-metal builds cannot train.
 */
#ifndef DEPUTE_TRAIN_H_
#define DEPUTE_TRAIN_H_

#include "depute/depute.h"
#include "depute/markers.h"

typedef struct depute_trainer depute_trainer;

/* The kinds of optimizer. Each computes the same update as its namesake in torch.optim. */
enum { DEPUTE_SGD = 0, DEPUTE_ADAM = 1, DEPUTE_ADAMW = 2 };

/* An optimizer's settings. Zero the struct and set `struct_size`. No field has a default. */
typedef struct depute_optimizer {
  size_t struct_size;
  int32_t kind;
  double learning_rate;
  double weight_decay;
  /* For SGD. */
  double momentum;
  /* For Adam and AdamW: usually 0.9, 0.999 and 1e-8. */
  double beta1, beta2, epsilon;
} depute_optimizer;

DEPUTE_API DEPUTE_EXPERIMENTAL depute_status depute_trainer_create(
    depute_module* module, const depute_optimizer* optimizer, depute_trainer** trainer);
DEPUTE_API DEPUTE_EXPERIMENTAL void depute_trainer_free(depute_trainer* trainer);
DEPUTE_API DEPUTE_EXPERIMENTAL depute_status
depute_trainer_set_learning_rate(depute_trainer* trainer, double learning_rate);

/* Trains on one batch. `loss`, which may be NULL, receives the loss from before the update. A step
 * that fails, for example on a gradient that is not finite, changes no weight and no buffer. */
DEPUTE_API DEPUTE_EXPERIMENTAL depute_status depute_trainer_step(depute_trainer* trainer,
                                                                 const depute_argument* inputs,
                                                                 size_t input_count, float* loss);
/* Updates the weights from the caller's gradients, without running the model. The gradients are
 * dense tensors that match the outputs of the method "gradients", except the first (the loss). */
DEPUTE_API DEPUTE_EXPERIMENTAL depute_status depute_trainer_apply(depute_trainer* trainer,
                                                                  const depute_argument* gradients,
                                                                  size_t count);

/* Writes the trained parameters and the mutable buffers to a .ptd file, which can also be the
 * `weights_path` of a later load. If the write fails, any file already at `path` is unchanged. */
DEPUTE_API DEPUTE_EXPERIMENTAL depute_status depute_trainer_save(depute_trainer* trainer,
                                                                 const char* path);
/* Loads weights that `depute_trainer_save` wrote, and resets the optimizer's state. */
DEPUTE_API DEPUTE_EXPERIMENTAL depute_status depute_trainer_load(depute_trainer* trainer,
                                                                 const char* path);

#endif /* DEPUTE_TRAIN_H_ */
