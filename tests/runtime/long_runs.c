/* Usage: long_runs threads|fork|growth MODEL PLUGIN DATA
 *
 * The model takes one float32 tensor and gives one. DATA holds CASES pairs of an input and
 * PyTorch's output for it.
 */
#undef NDEBUG
#include <assert.h>
#include <depute/depute.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CASES = 8, THREADS = 8 };

static const char* path;
static depute_module* shared;
static depute_argument declared;
static size_t input_size, output_size;
static float* data;
static atomic_int stop;
static int starts_runs;

static depute_module* load(size_t threads) {
  const depute_load_options options = {.struct_size = sizeof(options), .threads = threads};
  depute_module* module;
  assert(depute_load(path, &options, &module) == DEPUTE_OK);
  return module;
}

static size_t size_of(const depute_argument* tensor) {
  size_t size = 1;
  for (int dim = 0; dim < tensor->rank; ++dim) size *= tensor->sizes[dim];
  return size;
}

static float magnitude(float x) { return x < 0 ? -x : x; }

static depute_status start_and_wait(depute_module* module, const depute_argument* input,
                                    depute_argument* output) {
  depute_pending* pending;
  assert(depute_start(module, NULL, input, 1, output, 1, &pending) == DEPUTE_OK);
  if (!depute_is_done(pending)) sched_yield();
  return depute_wait(pending);
}

/* A run that succeeds must be right. */
static depute_status run(depute_module* module, size_t index) {
  float *given = data + index % CASES * (input_size + output_size), *want = given + input_size;
  float *got = malloc(output_size * sizeof(float)), largest = 0;
  depute_argument input = declared, output = {.data = got, .capacity = output_size * sizeof(float)};
  input.data = given;
  const depute_status status = starts_runs && index % 3 == 1
                                   ? start_and_wait(module, &input, &output)
                                   : depute_run(module, NULL, &input, 1, &output, 1);
  for (size_t i = 0; i < output_size; ++i) {
    if (magnitude(want[i]) > largest) largest = magnitude(want[i]);
  }
  for (size_t i = 0; status == DEPUTE_OK && i < output_size; ++i) {
    assert(magnitude(got[i] - want[i]) <= 1e-4 * largest);
  }
  free(got);
  return status;
}

static void* work(void* opaque) {
  const size_t thread = (size_t)opaque;
  for (size_t round = 0; round < 2; ++round) {
    depute_module* own = load(1 + thread % 3);
    for (size_t i = thread; i < thread + 2; ++i) {
      assert(run(own, i) == DEPUTE_OK);
      assert(run(shared, i + 1) == DEPUTE_OK);
    }
    /* Each thread has its own last error. */
    char method[16];
    snprintf(method, sizeof(method), "absent%zu", thread);
    assert(depute_run(shared, method, NULL, 0, NULL, 0) && strstr(depute_last_error(), method));
    assert(depute_reset(shared) == DEPUTE_OK);
    depute_seed(shared, thread);
    depute_free(own);
  }
  return NULL;
}

static void* keep_running(void* unused) {
  for (size_t i = 0; !stop; ++i) {
    const depute_status status = run(shared, i);
    assert(status == DEPUTE_OK || status == DEPUTE_CANCELLED);
  }
  return unused;
}

static void* keep_loading(void* unused) {
  while (!stop) depute_free(load(2));
  return unused;
}

static void threads(void) {
  starts_runs = 1;
  pthread_t all[THREADS];
  for (size_t i = 0; i < THREADS; ++i) assert(!pthread_create(&all[i], NULL, work, (void*)i));
  for (size_t i = 0; i < THREADS; ++i) assert(!pthread_join(all[i], NULL));

  assert(!pthread_create(all, NULL, keep_running, NULL));
  for (int i = 0; i < 50; ++i) usleep(3000), depute_cancel(shared);
  stop = 1;
  assert(!pthread_join(all[0], NULL) && run(shared, 0) == DEPUTE_OK);
}

static void forks(void) {
  pthread_t runner, loader;
  assert(!pthread_create(&runner, NULL, keep_running, NULL));
  assert(!pthread_create(&loader, NULL, keep_loading, NULL));
  for (int i = 0; i < 40; ++i) {
    usleep(500 + 97 * i);
    const pid_t child = fork();
    if (child == 0) {
      alarm(120);
      /* Some free the module without a run, as a child that only exits does. */
      if (i % 4) assert(run(shared, i) == DEPUTE_OK && run(shared, i + 1) == DEPUTE_OK);
      depute_free(shared);
      _exit(run(load(2), i));
    }
    int status;
    assert(waitpid(child, &status, 0) == child && status == 0);
  }
  stop = 1;
  assert(!pthread_join(runner, NULL) && !pthread_join(loader, NULL));
}

static void print_memory(void) {
  const struct mallinfo2 heap = mallinfo2();
  size_t mapped, resident;
  FILE* file = fopen("/proc/self/statm", "r");
  assert(fscanf(file, "%zu %zu", &mapped, &resident) == 2 && !fclose(file));
  printf("%zu %zu %zu\n", heap.uordblks + heap.hblkhd, resident * getpagesize(),
         mapped * getpagesize());
}

static void run_and_load(size_t runs, size_t loads) {
  for (size_t i = 0; i < runs; ++i) assert(run(shared, i) == DEPUTE_OK);
  for (size_t i = 0; i < loads; ++i) {
    depute_module *module = load(2), *refused;
    assert(run(module, i) == DEPUTE_OK);
    depute_free(module);
    const depute_limits limits = {.struct_size = sizeof(limits), .rank = 1};
    const depute_load_options options = {.struct_size = sizeof(options), .limits = &limits};
    assert(depute_load(path, &options, &refused) != DEPUTE_OK);
  }
}

/* Prints the bytes on the heap, resident and mapped: after a warm-up, and at the end. */
static void growth(void) {
  printf("\n");
  run_and_load(100, 50);
  print_memory();
  run_and_load(100000, 1000);
  print_memory();
}

int main(int argc, char** argv) {
  assert(argc == 5 && (!*argv[3] || depute_load_plugin(argv[3]) == DEPUTE_OK));
  path = argv[2];
  shared = load(3);
  depute_argument output;
  assert(!depute_describe_input(shared, NULL, 0, &declared));
  assert(!depute_describe_output(shared, NULL, 0, &output));
  input_size = size_of(&declared), output_size = size_of(&output);
  const size_t count = CASES * (input_size + output_size);
  FILE* file = fopen(argv[4], "rb");
  data = malloc(count * sizeof(float));
  assert(file && fread(data, sizeof(float), count, file) == count && !fclose(file));

  if (!strcmp(argv[1], "threads"))
    threads();
  else if (!strcmp(argv[1], "fork"))
    forks();
  else
    growth();
  depute_free(shared);
  free(data);
}
