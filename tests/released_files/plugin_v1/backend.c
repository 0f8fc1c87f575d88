/* The backend's runtime: checks the blob that compiler.py wrote, and interprets its
 * instructions. */
#include "depute/backend.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

/* The blob is "STP1", an instruction count, the instructions, and then the data of each WEIGHT. */
enum { HEADER_SIZE = 8 };
enum { INPUT, WEIGHT, OUTPUT, ADD, MUL, RELU, LINEAR, QUANTIZE, DEQUANTIZE, KINDS };

typedef struct {
  uint32_t kind;
  depute_dtype dtype;
  uint32_t operands[3]; /* indices of earlier instructions */
  uint32_t count;       /* of the result's elements */
  int32_t zero_point;
  float scale;
} Instruction;

static const struct {
  const char* name;
  int operands;
} kinds[KINDS] = {{"input", 0}, {"weight", 0}, {"output", 1},   {"add", 2},       {"mul", 2},
                  {"relu", 1},  {"linear", 3}, {"quantize", 1}, {"dequantize", 1}};

/* An instruction, and the memory for its result. */
typedef struct {
  Instruction op;
  void* data;
} Value;

typedef struct {
  const depute_host* host;
  uint32_t count;
  Value values[];
} Partition;

static size_t size_of(const Instruction* op) {
  return (size_t)op->count * (op->dtype == DEPUTE_INT8 ? 1 : sizeof(float));
}

/* The blob is untrusted, so check that an instruction stays within the bounds of its operands. */
static bool is_valid(const Value* values, uint32_t index) {
  const Instruction* op = &values[index].op;
  if (op->kind >= KINDS || op->count == 0) return false;
  depute_dtype result_dtype = op->kind == QUANTIZE ? DEPUTE_INT8 : DEPUTE_FLOAT32;
  depute_dtype operand_dtype = op->kind == DEQUANTIZE ? DEPUTE_INT8 : DEPUTE_FLOAT32;
  if (op->kind <= OUTPUT && op->dtype == DEPUTE_INT8) result_dtype = operand_dtype = DEPUTE_INT8;
  if (op->dtype != result_dtype) return false;

  uint64_t counts[3] = {0};
  for (int i = 0; i < kinds[op->kind].operands; ++i) {
    if (op->operands[i] >= index) return false;
    const Instruction* operand = &values[op->operands[i]].op;
    counts[i] = operand->count;
    if (operand->dtype != operand_dtype || (op->kind != LINEAR && counts[i] != op->count))
      return false;
  }
  if (op->kind != LINEAR) return true;
  const uint64_t columns = counts[2], k = counts[1] / columns, rows = op->count / columns;
  return rows * k == counts[0] && k * columns == counts[1] && rows * columns == op->count;
}

static bool matches(const Instruction* op, const depute_value* argument) {
  if (argument->kind != DEPUTE_TENSOR) return false;
  const depute_tensor* tensor = argument->as.tensor;
  uint64_t count = 1;
  for (int32_t dim = 0; dim < tensor->rank; ++dim) count *= (uint64_t)tensor->sizes[dim];
  return tensor->dtype == op->dtype && count == op->count;
}

static void destroy(void* handle) {
  Partition* partition = handle;
  const depute_host* host = partition->host;
  for (uint32_t i = 0; i < partition->count; ++i) host->release(host, partition->values[i].data);
  host->release(host, partition);
}

static depute_status damaged(const depute_host* host) {
  return host->fail(host, DEPUTE_INVALID_FILE, "its blob is damaged. Export the file again");
}

static depute_status out_of_memory(const depute_host* host) {
  return host->fail(host, DEPUTE_OUT_OF_MEMORY, "there is not enough memory for its tensors");
}

/* Allocates all memory at load time, so that a run allocates nothing. */
static depute_status read_instructions(const depute_init_args* args, Partition* partition) {
  const char* blob = args->blob.data;
  size_t read = HEADER_SIZE + partition->count * sizeof(Instruction);
  for (uint32_t i = 0; i < partition->count; ++i) {
    memcpy(&partition->values[i].op, blob + HEADER_SIZE + i * sizeof(Instruction),
           sizeof(Instruction));
    if (!is_valid(partition->values, i)) return damaged(args->host);
  }
  for (Value* value = partition->values; value < partition->values + partition->count; ++value) {
    const size_t size = size_of(&value->op);
    if (!(value->data = args->host->allocate(args->host, size))) return out_of_memory(args->host);
    if (value->op.kind != WEIGHT) continue;
    if (size > args->blob.size - read) return damaged(args->host);
    memcpy(value->data, blob + read, size);
    read += size;
  }
  return read == args->blob.size ? DEPUTE_OK : damaged(args->host);
}

static depute_status init(const depute_init_args* args, void** handle) {
  const depute_host* host = args->host;
  const char* blob = args->blob.data;
  uint32_t count;
  if (args->blob.size < HEADER_SIZE || memcmp(blob, "STP1", 4) != 0) return damaged(host);
  memcpy(&count, blob + 4, sizeof(count));
  if (count > (args->blob.size - HEADER_SIZE) / sizeof(Instruction)) return damaged(host);

  Partition* partition = host->allocate(host, sizeof(Partition) + count * sizeof(Value));
  if (!partition) return out_of_memory(host);
  partition->host = host;
  partition->count = count;
  const depute_status status = read_instructions(args, partition);
  if (status != DEPUTE_OK) {
    destroy(partition);
    return status;
  }
  host->discard(host, args->blob);
  *handle = partition;
  return DEPUTE_OK;
}

typedef struct {
  const float *x, *weight, *bias;
  float* out;
  size_t k, columns;
} Linear;

static void linear_row(void* closure, size_t row, size_t thread) {
  (void)thread;
  const Linear* p = closure;
  for (size_t column = 0; column < p->columns; ++column) {
    const float *x = p->x + row * p->k, *weight = p->weight + column * p->k;
    float sum = p->bias[column];
    for (size_t i = 0; i < p->k; ++i) sum += x[i] * weight[i];
    p->out[row * p->columns + column] = sum;
  }
}

/* Computes one instruction with plain loops. Replace them with calls to your device. */
static void compute(const Partition* partition, const Value* value) {
  const Instruction* op = &value->op;
  const Value* in[3] = {value, value, value};
  for (int i = 0; i < kinds[op->kind].operands; ++i) {
    in[i] = &partition->values[op->operands[i]];
  }
  const float *x = in[0]->data, *y = in[1]->data, zero_point = (float)op->zero_point;
  float* out = value->data;
  switch (op->kind) {
    case ADD:
      for (size_t i = 0; i < op->count; ++i) out[i] = x[i] + y[i];
      break;
    case MUL:
      for (size_t i = 0; i < op->count; ++i) out[i] = x[i] * y[i];
      break;
    case RELU: /* written so that NaN stays NaN */
      for (size_t i = 0; i < op->count; ++i) out[i] = x[i] < 0 ? 0 : x[i];
      break;
    case LINEAR: {
      const size_t columns = in[2]->op.count;
      Linear linear = {x, y, in[2]->data, out, in[1]->op.count / columns, columns};
      partition->host->parallel_for(partition->host, op->count / columns, linear_row, &linear);
      break;
    }
    case QUANTIZE:
      for (size_t i = 0; i < op->count; ++i) {
        const float level = rintf(x[i] / op->scale) + zero_point;
        ((int8_t*)value->data)[i] = (int8_t)fminf(fmaxf(level, -128), 127);
      }
      break;
    case DEQUANTIZE:
      for (size_t i = 0; i < op->count; ++i) {
        out[i] = (((const int8_t*)in[0]->data)[i] - zero_point) * op->scale;
      }
      break;
  }
}

static depute_status execute(void* handle, const depute_execute_args* args) {
  const Partition* partition = handle;
  const depute_host* host = args->host;
  size_t inputs = 0, outputs = 0;
  for (uint32_t i = 0; i < partition->count; ++i) {
    const Value* value = &partition->values[i];
    const Instruction* op = &value->op;
    if (op->kind == INPUT) {
      if (inputs == args->input_count || !matches(op, args->inputs[inputs])) return damaged(host);
      memcpy(value->data, args->inputs[inputs++]->as.tensor->data, size_of(op));
    } else if (op->kind == OUTPUT) {
      if (outputs == args->output_count || !matches(op, args->outputs[outputs])) {
        return damaged(host);
      }
      const void* result = partition->values[op->operands[0]].data;
      memcpy(args->outputs[outputs++]->as.tensor->data, result, size_of(op));
    } else if (op->kind != WEIGHT) {
      const uint64_t start = host->profiling(host) ? host->now_ns(host) : 0;
      compute(partition, value);
      if (!start) continue;
      const depute_event event = {sizeof(event), kinds[op->kind].name, -1,
                                  start,         host->now_ns(host),   0};
      host->event(host, &event);
    }
  }
  return outputs == args->output_count ? DEPUTE_OK : damaged(host);
}

static const depute_backend backend = {
    .struct_size = sizeof(depute_backend),
    .id = "CtoyBackend",
    .init = init,
    .execute = execute,
    .destroy = destroy,
};
static const depute_backend* const backends[] = {&backend};
static const depute_plugin plugin = {
    .struct_size = sizeof(depute_plugin),
    .abi_major = DEPUTE_ABI_MAJOR,
    .abi_minor = DEPUTE_ABI_MINOR,
    .name = "ctoy",
    .version = "0.1.0",
    .backends = backends,
    .backend_count = 1,
};

DEPUTE_PLUGIN(ctoy, plugin)
