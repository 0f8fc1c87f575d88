/* Runs a file twice, the second time with a listener. For the board and for the host. */
#include <string.h>

#include "board.h"
#include "depute/depute.h"
#include "depute_ethos_u.h"
#include "ethosu_driver.h"
#include "record.h"

/* The module's memory starts in the middle of a cache line. */
static _Alignas(32) char memory[16 + 32 * 1024], fast_memory[16 * 1024];

static void print_log(void* user_data, depute_log_level level, const char* message) {
  (void)user_data;
  if (level < DEPUTE_LOG_WARNING) return;
  board_print("warning: ");
  board_print(message);
  board_print("\n");
}

static void record_event(void* user_data, const depute_event* event) {
  (void)user_data;
  if (!strncmp(event->name, "ethos-u.", 8)) record_number(event->name, event->count);
}

static depute_status run(const char* model, size_t size, float* features, size_t fast_size) {
  static struct ethosu_driver driver;
  const depute_load_options options = {.struct_size = sizeof options,
                                       .memory = memory + 16,
                                       .memory_size = sizeof memory - 16,
                                       .log = print_log};
  depute_module* module;
  depute_argument inputs[2], output = {0};
  depute_status status;
#ifdef ETHOSU_MULTI_VARIANT
  static struct ethosu_driver u85 = {.dev.caps = {ETHOSU_PRODUCT_U85, 8}};
  ethosu_init(&u85, NULL, NULL, 0, 1, 1);
  driver.dev.caps.product = ETHOSU_PRODUCT_U55, driver.dev.caps.log2_macs = 7;
#endif
  ethosu_init(&driver, NULL, fast_size ? fast_memory : NULL, fast_size, 1, 1);
  record_number("model_address", (uintptr_t)model);
  if ((status = depute_register_plugin(depute_arm_plugin())) ||
      (status = depute_load_bytes(model, size, &options, &module))) {
    return status;
  }
  size_t count = 0;
  while (count < 2 && !depute_describe_input(module, NULL, count, &inputs[count])) {
    inputs[count++].data = features;
  }
  for (int i = 0; i < 2 && !status; ++i) {
    status = depute_run(module, NULL, inputs, count, &output, 1);
    depute_listen(module, record_event, NULL);
  }
  size_t bytes = sizeof(float);
  for (int i = 0; i < output.rank; ++i) bytes *= (size_t)output.sizes[i];
  if (!status) record_bytes("output", output.data, bytes);
  depute_free(module);
  return status;
}

#ifdef __linux__
#include <stdio.h>
#include <stdlib.h>

void board_print(const char* text) { fputs(text, stdout); }

static size_t read_file(const char* path, void* data, size_t capacity) {
  FILE* file = fopen(path, "rb");
  const size_t size = fread(data, 1, capacity, file);
  fclose(file);
  return size;
}

/* The model, its input, the size of the fast memory, whether the NPU fails, and `board_ports`. */
int main(int count, char** words) {
  static _Alignas(64) char model[1 << 16];
  static float features[1 << 12];
  if (count != 6) return 2;
  npu_fails = atoi(words[4]);
  board_ports = words[5];
  read_file(words[2], features, sizeof features);
  if (!run(model, read_file(words[1], model, sizeof model), features, (size_t)atoi(words[3]))) {
    return 0;
  }
  board_print(depute_last_error());
  return 1;
}
#else
extern const char model[], model_end[];
extern float features[];

int main(void) {
  if (!run(model, (size_t)(model_end - model), features, 0)) return 0;
  board_print(depute_last_error());
  return 1;
}
#endif
