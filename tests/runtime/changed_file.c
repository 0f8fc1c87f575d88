/* Usage: changed_file MODEL
 *
 * The model takes one float32 tensor, and has several instructions that read weights. Its second
 * output is a constant that starts with 1. This program damages, overwrites and truncates it.
 */
#undef NDEBUG
#define _GNU_SOURCE
#include <assert.h>
#include <depute/depute.h>
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static int fd;
static off_t size;
static char* original;
static depute_argument outputs[2];

/* The library calls this in place of the C library's, and sees timestamps in whole seconds. */
static int has_coarse_timestamps;
int fstat(int descriptor, struct stat* info) {
  const int result = fstatat(descriptor, "", info, AT_EMPTY_PATH);
  if (has_coarse_timestamps) info->st_mtim.tv_nsec = info->st_ctim.tv_nsec = 0;
  return result;
}

static void restore(void) { assert(pwrite(fd, original, size, 0) == size); }

static void damage(void) {
  const char flipped = original[size / 2] ^ 1;
  assert(pwrite(fd, &flipped, 1, size / 2) == 1);
}

static void cut_short(void* unused, const depute_event* event) {
  (void)unused, (void)event;
  assert(ftruncate(fd, 0) == 0);
}

static depute_status run(depute_module* module) {
  static float zeros[4096];
  depute_argument input;
  assert(depute_describe_input(module, NULL, 0, &input) == DEPUTE_OK);
  input.data = zeros;
  return depute_run(module, NULL, &input, 1, outputs, 2);
}

static depute_status try_load(const depute_load_options* options) {
  depute_module* module;
  const depute_status status = depute_load_fd(fd, 0, -1, options, &module);
  depute_free(module);
  return status;
}

static void check_the_default(void) {
  damage();
  depute_load_options options = {.struct_size = sizeof(options)};
  assert(try_load(NULL) == DEPUTE_INVALID_FILE && strstr(depute_last_error(), "checksum"));
  assert(try_load(&options) == DEPUTE_INVALID_FILE);
  options.flags = DEPUTE_LOAD_SKIP_CHECKSUM;
  assert(try_load(&options) == DEPUTE_OK);
  /* A program that was built before the flags existed has other data there. */
  options.struct_size = offsetof(depute_load_options, flags);
  assert(try_load(&options) == DEPUTE_INVALID_FILE);
  restore();
}

static void check_overwriting(void) {
  depute_module* module;
  assert(lseek(fd, 7, SEEK_SET) == 7);
  assert(depute_load_fd(fd, 0, -1, NULL, &module) == DEPUTE_OK && run(module) == DEPUTE_OK);
  assert(lseek(fd, 0, SEEK_CUR) == 7);
  damage();
  assert(run(module) == DEPUTE_IO_FAILED && strstr(depute_last_error(), "overwritten"));
  assert(depute_reset(module) == DEPUTE_IO_FAILED);
  /* An output in the module's own memory must not be in the file. */
  assert(ftruncate(fd, 0) == 0 && *(float*)outputs[1].data == 1);
  depute_free(module);
  restore();
}

/* A read of the application's own mapping, past the end of its file. */
static void fault(void) {
  const volatile char* page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE, memfd_create("empty", 0), 0);
  (void)*page;
}

static sigjmp_buf escape;
static struct sigaction earlier;

static void recover(int number) { siglongjmp(escape, number); }

static void pass_on(int number, siginfo_t* info, void* context) {
  earlier.sa_sigaction(number, info, context);
}

static void check_truncating(void (*after_loading)(void)) {
  depute_module* module;
  assert(depute_load_fd(fd, 0, -1, NULL, &module) == DEPUTE_OK);
  if (after_loading) after_loading();
  depute_listen(module, cut_short, NULL);
  assert(run(module) == DEPUTE_IO_FAILED && strstr(depute_last_error(), "truncated"));
  depute_free(module);
  restore();
}

static void install_recover(void) { signal(SIGBUS, recover); }

static void install_pass_on(void) {
  const struct sigaction action = {.sa_sigaction = pass_on, .sa_flags = SA_SIGINFO};
  sigaction(SIGBUS, &action, &earlier);
}

static void check_that_a_fault_kills(void) {
  int status;
  if (fork() == 0) alarm(60), fault(), _exit(0);
  assert(wait(&status) > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGBUS);
}

static void check_that_a_fault_is_recovered(void) {
  if (sigsetjmp(escape, 1) == 0) fault(), abort();
}

int main(int count, char** words) {
  assert(count == 2 && (fd = open(words[1], O_RDWR)) >= 0);
  original = malloc(size = lseek(fd, 0, SEEK_END));
  assert(pread(fd, original, size, 0) == size);
  check_the_default();
  check_overwriting();
  has_coarse_timestamps = 1;
  check_overwriting();
  has_coarse_timestamps = 0;
  check_truncating(NULL);
  check_that_a_fault_kills();
  check_truncating(install_recover);
  check_that_a_fault_is_recovered();
  check_truncating(install_pass_on);
  check_that_a_fault_is_recovered();
  return 0;
}
