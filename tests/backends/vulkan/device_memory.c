/* Usage: device_memory MODEL PLUGIN SPY
 *
 * The model takes float32[4, 64], and gives the same. This feeds each run's output to the next run
 * through device buffers. It prints the bytes that the last runs copied through the host, the bytes
 * that a run on host memory copies, and then the result.
 */
#undef NDEBUG
#include <assert.h>
#include <depute/depute.h>
#include <dlfcn.h>
#include <stdio.h>

enum { RUNS = 4, COUNT = 4 * 64 };

static depute_argument tensor(depute_kind kind, void* data) {
  return (depute_argument){
      .kind = kind, .dtype = DEPUTE_FLOAT32, .rank = 2, .sizes = {4, 64}, .data = data};
}

int main(int argc, char** argv) {
  depute_module* module;
  assert(argc == 4 && !depute_load_plugin(argv[2]) && !depute_load(argv[1], NULL, &module));
  const long* host_bytes = dlsym(dlopen(argv[3], RTLD_NOW), "host_bytes");
  float values[COUNT];
  for (int i = 0; i < COUNT; ++i) values[i] = (float)i / COUNT;
  depute_buffer* buffers[2];
  for (int i = 0; i < 2; ++i) {
    assert(!depute_buffer_allocate(module, "vulkan", sizeof(values), &buffers[i]));
  }
  assert(!depute_buffer_write(buffers[0], values, sizeof(values)));

  long before = *host_bytes;
  depute_argument outputs[RUNS];
  depute_pending* runs[RUNS];
  for (int i = 0; i < RUNS; ++i) {
    const depute_argument input = tensor(DEPUTE_DEVICE_TENSOR, buffers[i % 2]);
    outputs[i] = (depute_argument){.kind = DEPUTE_DEVICE_TENSOR, .data = buffers[1 - i % 2]};
    assert(!depute_start(module, NULL, &input, 1, &outputs[i], 1, &runs[i]));
  }
  for (int i = 0; i < RUNS; ++i) assert(!depute_wait(runs[i]) && outputs[i].sizes[1] == 64);
  printf("%ld\n", *host_bytes - before);

  before = *host_bytes;
  depute_argument input = tensor(DEPUTE_TENSOR, values), output = {0};
  assert(!depute_run(module, NULL, &input, 1, &output, 1));
  printf("%ld\n", *host_bytes - before);

  /* A buffer outlives its module. */
  depute_free(module);
  assert(depute_buffer_read(buffers[0], values, sizeof(values) + 1) == DEPUTE_INVALID_ARGUMENT);
  assert(!depute_buffer_read(buffers[0], values, sizeof(values)));
  for (int i = 0; i < COUNT; ++i) printf("%.9g\n", values[i]);
  for (int i = 0; i < 2; ++i) depute_buffer_free(buffers[i]);
}
