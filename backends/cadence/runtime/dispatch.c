#include "kernels.h"

static const struct {
  const char* name;
  Kernel* run;
} kKernels[KIND_COUNT] = {
    [COPY] = {"copy", cadence_copy},
    [RELU] = {"relu", cadence_relu},
    [LOOKUP] = {"lookup", cadence_lookup},
    [ADD] = {"add", cadence_add},
    [MUL] = {"mul", cadence_mul},
    [LINEAR] = {"linear", cadence_linear},
    [MATMUL] = {"matmul", cadence_matmul},
    [CONV] = {"conv", cadence_conv},
    [DEPTHWISE] = {"depthwise", cadence_depthwise},
    [MAX_POOL] = {"max_pool", cadence_max_pool},
    [AVG_POOL] = {"avg_pool", cadence_avg_pool},
    [SOFTMAX] = {"softmax", cadence_softmax},
    [LOG_SOFTMAX] = {"log_softmax", cadence_log_softmax},
    [LAYER_NORM] = {"layer_norm", cadence_norm},
    [RMS_NORM] = {"rms_norm", cadence_norm},
};

const char* cadence_kind_name(const Instruction* op) { return kKernels[op->kind].name; }

void cadence_run(const Instruction* op, int8_t* const* spaces) {
  int8_t* at[OPERAND_COUNT];
  for (int i = 0; i < OPERAND_COUNT; ++i) at[i] = spaces[op->at[i].space] + op->at[i].offset;
  const Operands operands = {at[OUT], at[X], at[Y], at[TABLE], at[SCRATCH]};
  kKernels[op->kind].run(op, &operands);
}
