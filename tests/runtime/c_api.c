/* The model gives (x.flip(0) * 2 + the number of runs, y + x), all float32[2, 2]. */
#undef NDEBUG
#include <assert.h>
#include <depute/depute.h>
#include <string.h>

static int events;

static void count(void* user_data, const depute_event* event) {
  assert(user_data == &events && event->end_ns >= event->start_ns);
  ++events;
}

static int holds(const depute_argument* output, float a, float b, float c, float d) {
  const float expected[] = {a, b, c, d};
  return output->rank == 2 && memcmp(output->data, expected, sizeof(expected)) == 0;
}

int main(int argc, char** argv) {
  depute_module* module;
  assert(argc == 3);
  assert(depute_load("absent.pte", NULL, &module) == DEPUTE_IO_FAILED && !module);
  assert(strstr(depute_last_error(), "absent.pte"));
  assert(depute_load_bytes("text", 4, NULL, &module) == DEPUTE_INVALID_FILE);
  assert(depute_load(argv[1], NULL, &module) == DEPUTE_OK);
  assert(depute_method_count(module) == 1 && !strcmp(depute_method_name(module, 0), "forward"));

  float values[] = {1, 2, 3, 4}, own[4];
  const int64_t transposed[] = {1, 2};
  depute_argument in[2], out[2] = {{0}, {0}};
  for (size_t i = 0; i < 2; ++i) {
    assert(depute_describe_input(module, NULL, i, &in[i]) == DEPUTE_OK);
    in[i].data = values;
  }
  in[1].strides = transposed;
  assert(depute_run(module, NULL, in, 2, out, 2) == DEPUTE_OK);
  assert(holds(&out[0], 7, 9, 3, 5) && holds(&out[1], 2, 5, 5, 8));

  /* The last run's outputs, which lie in the module's own memory, as inputs. */
  in[0] = out[1];
  in[1] = out[0];
  out[1].data = own;
  out[1].capacity = sizeof(own);
  assert(depute_run(module, NULL, in, 2, out, 2) == DEPUTE_OK);
  assert(holds(&out[0], 12, 18, 6, 12) && holds(&out[1], 9, 14, 8, 13) && out[1].data == own);

  in[0].data = in[1].data = values;
  assert(depute_reset(module) == DEPUTE_OK);
  depute_listen(module, count, &events);
  assert(depute_run(module, NULL, in, 2, out, 2) == DEPUTE_OK);
  assert(holds(&out[0], 7, 9, 3, 5) && events >= 5);

  out[1].capacity = 15;
  assert(depute_run(module, NULL, in, 2, out, 2) == DEPUTE_INVALID_ARGUMENT);
  assert(strstr(depute_last_error(), "needs 16 bytes"));
  assert(depute_run(module, "other", in, 2, out, 2) == DEPUTE_INVALID_ARGUMENT);
  assert(depute_run(module, NULL, in, 2, out, 1) == DEPUTE_INVALID_ARGUMENT);
  in[0].rank = 99;
  assert(depute_run(module, NULL, in, 2, out, 2) == DEPUTE_INVALID_ARGUMENT);
  depute_free(module);

  /* The last run's output as an input that the model writes to. */
  assert(depute_load(argv[2], NULL, &module) == DEPUTE_OK);
  float state[4] = {0};
  assert(depute_describe_input(module, NULL, 0, &in[0]) == DEPUTE_OK);
  in[0].data = state;
  assert(depute_run(module, NULL, in, 1, out, 1) == DEPUTE_OK && holds(&out[0], 10, 10, 10, 10));
  in[0] = out[0];
  assert(depute_run(module, NULL, in, 1, out, 1) == DEPUTE_OK);
  assert(holds(&out[0], 110, 110, 110, 110));
  depute_free(module);
  return 0;
}
