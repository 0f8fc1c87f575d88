/* Usage: embedding ARCHIVE OFFSET LENGTH PLUGIN. The model takes float32[1, 8] and gives as much.
 */
#undef NDEBUG
#include <assert.h>
#include <depute/depute.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int events, cancel_at;

static void count(void* module, const depute_event* event) {
  (void)event;
  if (++events == cancel_at) depute_cancel(module);
}

static int refuses(int fd, int64_t offset, int64_t length, const char* why) {
  depute_module* module;
  return depute_load_fd(fd, offset, length, NULL, &module) == DEPUTE_IO_FAILED && !module &&
         strstr(depute_last_error(), why);
}

int main(int argc, char** argv) {
  assert(argc == 5 && depute_load_plugin(argv[4]) == DEPUTE_OK);
  const int fd = open(argv[1], O_RDONLY);
  const int64_t offset = atoll(argv[2]), length = atoll(argv[3]);
  int ends[2];
  depute_module* module;
  assert(pipe(ends) == 0 && refuses(ends[0], 0, -1, "not a regular file"));
  assert(refuses(-1, 0, -1, "descriptor -1") && refuses(fd, -1, 1, "not inside"));
  assert(refuses(fd, 1, INT64_MAX, "not inside") && refuses(fd, INT64_MAX, -1, "not inside"));
  assert(depute_load_fd(fd, offset, 0, NULL, &module) == DEPUTE_INVALID_FILE);
  assert(depute_load_fd(fd, offset, 100, NULL, &module) == DEPUTE_INVALID_FILE);
  assert(depute_load_fd(fd, offset, length, NULL, &module) == DEPUTE_OK);
  assert(lseek(fd, 0, SEEK_CUR) == 0 && close(fd) == 0);

  float x[] = {1, 2, 3, 4, 5, 6, 7, 8};
  depute_argument input, output = {0};
  assert(depute_describe_input(module, NULL, 0, &input) == DEPUTE_OK);
  input.data = x;
  depute_listen(module, count, module);
  cancel_at = 1;
  assert(depute_run(module, NULL, &input, 1, &output, 1) == DEPUTE_CANCELLED && events == 1);
  assert(!strcmp(depute_last_error(), "forward: the run was cancelled"));

  depute_cancel(module);
  assert(depute_run(module, NULL, &input, 1, &output, 1) == DEPUTE_OK && events > 3);
  for (int i = 0; i < 8; ++i) printf("%.9g\n", ((const float*)output.data)[i]);
  depute_free(module);
}
