/* The bare-metal C API, built for this machine. Usage: board_api MODEL BYTES_OF_MEMORY
 * It runs the model on the floats 1, -2, 3, ... and prints the results, or the error. */
#undef NDEBUG
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "depute/depute.h"

static _Alignas(16) char file[1 << 16];
static char memory[1 << 20];
static float inputs[1024];

static uint64_t tick(void* ticks) { return *(uint64_t*)ticks += 1000; }

static void print_log(void* ticks, depute_log_level level, const char* message) {
  (void)ticks;
  printf("log %d %s\n", (int)level, message);
}

static void print_event(void* user_data, const depute_event* event) {
  (void)user_data;
  printf("event %d\n", (int)(event->end_ns - event->start_ns));
}

/* The application's own kernel for an op that the build leaves out. */
static depute_status negate(const depute_kernel_args* call) {
  const depute_tensor *in = call->args[0]->as.tensor, *out = call->args[1]->as.tensor;
  for (int64_t i = 0; i < in->sizes[0]; ++i) ((float*)out->data)[i] = -((float*)in->data)[i];
  call->host->log(call->host, DEPUTE_LOG_INFO, "negated");
  return DEPUTE_OK;
}

static const depute_kernel kKernel = {sizeof(kKernel), "aten::neg.out", NULL, negate};
static const depute_kernel* const kKernels[] = {&kKernel};
static const depute_plugin kPlugin = {
    sizeof(kPlugin), DEPUTE_ABI_MAJOR, DEPUTE_ABI_MINOR, "own", "1", NULL, 0, kKernels, 1, NULL, 0};

static depute_status run(depute_module* module) {
  depute_argument input, output = {0};
  depute_status status = depute_describe_input(module, NULL, 0, &input);
  input.data = inputs;
  for (int i = 0; i < 2 && !status; ++i) status = depute_run(module, NULL, &input, 1, &output, 1);
  if (status) return status;
  const size_t used = depute_memory_used(module);
  depute_listen(module, print_event, NULL);
  assert(depute_run(module, NULL, &input, 1, &output, 1) == DEPUTE_OK);
  assert(depute_memory_used(module) == used);
  printf("memory %zu\nresults", used);
  for (int i = 0; i < output.sizes[0]; ++i) printf(" %.9g", ((float*)output.data)[i]);
  return DEPUTE_OK;
}

int main(int argc, char** argv) {
  assert(argc == 3);
  const size_t size = fread(file, 1, sizeof(file), fopen(argv[1], "rb"));
  for (int i = 0; i < 1024; ++i) inputs[i] = (float)(i % 2 ? -i - 1 : i + 1);
  uint64_t ticks = 0;
  depute_module* module;
  depute_load_options options = {
      .struct_size = sizeof(options), .log = print_log, .user_data = &ticks, .now_ns = tick};
  assert(depute_load_bytes(file, size, &options, &module) && strstr(depute_last_error(), "heap"));
  /* The memory is neither aligned nor zeroed. */
  memset(memory, 0x55, sizeof(memory));
  options.memory = memory + 1;
  options.memory_size = strtoul(argv[2], NULL, 10);
  assert(depute_load_bytes(file + 4, size, &options, &module) && strstr(depute_last_error(), "16"));
  for (int i = 0; i < 10; ++i) assert(depute_register_plugin(&kPlugin) == DEPUTE_OK);

  depute_status status = depute_load_bytes(file, size, &options, &module);
  if (status || (status = run(module))) printf("%s", depute_last_error());
  depute_free(module);
  for (size_t i = options.memory_size + 1; i < sizeof(memory); ++i) assert(memory[i] == 0x55);
  return status;
}
