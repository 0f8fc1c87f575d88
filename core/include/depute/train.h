/* Trains a model that `depute.training.export` wrote. It is experimental.
 *
 * Use a trainer from one thread at a time, and free it before its module. Others may run the
 * module meanwhile, and see the weights from before or after a step. It needs an operating system.
 */
#ifndef DEPUTE_TRAIN_H_
#define DEPUTE_TRAIN_H_

#include "depute/depute.h"
#include "depute/markers.h"

typedef struct depute_trainer depute_trainer;

/* Each does what its namesake in torch.optim does. */
enum { DEPUTE_SGD = 0, DEPUTE_ADAM = 1, DEPUTE_ADAMW = 2 };

/* Zero it and set `struct_size`. No field has a default. */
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

/* Trains on one batch. `loss`, which may be NULL, gets the loss from before the update. A step that
 * fails, as one with a gradient that is not finite does, changes no weight and no buffer. */
DEPUTE_API DEPUTE_EXPERIMENTAL depute_status depute_trainer_step(depute_trainer* trainer,
                                                                 const depute_argument* inputs,
                                                                 size_t input_count, float* loss);
/* Only the update, by dense tensors like those that the method "gradients" gives after its loss. */
DEPUTE_API DEPUTE_EXPERIMENTAL depute_status depute_trainer_apply(depute_trainer* trainer,
                                                                  const depute_argument* gradients,
                                                                  size_t count);

/* Writes the trained parameters, and the buffers that change, to a .ptd file that can also be the
 * `weights_path` of a later load. If that fails, what was there stays whole. */
DEPUTE_API DEPUTE_EXPERIMENTAL depute_status depute_trainer_save(depute_trainer* trainer,
                                                                 const char* path);
/* Takes the weights from such a file, and starts the optimizer afresh. */
DEPUTE_API DEPUTE_EXPERIMENTAL depute_status depute_trainer_load(depute_trainer* trainer,
                                                                 const char* path);

#endif /* DEPUTE_TRAIN_H_ */
