/* Keyword spotting with no heap and no operating system. */
#include <string.h>

#include "board.h"
#include "depute/depute.h"
#include "depute_cadence.h"

extern const char model[], model_end[];
extern float features[];

static char memory[24 * 1024];
__attribute__((section(".tcm"), aligned(16))) static char tcm[16 * 1024];

static void print_number(const char* before, uint32_t number, uint32_t base) {
  char digits[12] = "", *first = digits + sizeof(digits) - 1;
  do *--first = "0123456789abcdef"[number % base];
  while (number /= base);
  board_print(before);
  board_print(first);
}

static uint64_t now_ns(void* user_data) {
  (void)user_data;
  return board_now_ns();
}

static void log_message(void* user_data, depute_log_level level, const char* message) {
  (void)user_data, (void)level;
  board_print(message);
  board_print("\n");
}

static void print_event(void* user_data, const depute_event* event) {
  (void)user_data;
  print_number("", (uint32_t)((event->end_ns - event->start_ns) / 1000), 10);
  board_print(" us ");
  log_message(NULL, DEPUTE_LOG_INFO, event->name);
}

static depute_status spot_keyword(void) {
  const depute_load_options options = {.struct_size = sizeof(options),
                                       .log = log_message,
                                       .now_ns = now_ns,
                                       .memory = memory,
                                       .memory_size = sizeof(memory)};
  depute_module* module;
  depute_argument input, scores = {0};
  depute_status status;
  if ((status = depute_cadence_set_bank("tcm", tcm, sizeof(tcm))) ||
      (status = depute_register_plugin(depute_cadence_plugin())) ||
      (status = depute_load_bytes(model, (size_t)(model_end - model), &options, &module)) ||
      (status = depute_describe_input(module, NULL, 0, &input))) {
    return status;
  }
  input.data = features;
  if ((status = depute_run(module, NULL, &input, 1, &scores, 1))) return status;
  depute_listen(module, print_event, NULL);
  if ((status = depute_run(module, NULL, &input, 1, &scores, 1))) return status;

  /* The scores are printed as their bits, to compare exactly with the host's. */
  const float* score = scores.data;
  uint32_t best = 0, bits;
  board_print("scores");
  for (uint32_t i = 0; i < scores.sizes[1]; ++i) {
    memcpy(&bits, &score[i], sizeof(bits));
    print_number(" ", bits, 16);
    if (score[i] > score[best]) best = i;
  }
  print_number("\nkeyword ", best, 10);
  print_number("\nmemory ", depute_memory_used(module), 10);
  board_print(" bytes\n");
  depute_free(module);
  return DEPUTE_OK;
}

int main(void) {
  if (spot_keyword() == DEPUTE_OK) return 0;
  log_message(NULL, DEPUTE_LOG_ERROR, depute_last_error());
  return 1;
}
