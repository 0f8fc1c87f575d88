/* The depute-run executable in a manylinux wheel. It loads the real program with dlopen, because
 * auditwheel refuses an executable that links to one of the wheel's libraries: the two are stored
 * in separate folders until the wheel is installed. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char** argv) {
  void* runner = dlopen("libdepute-run.so", RTLD_NOW);
  int (*run)(int, char**) = runner ? (int (*)(int, char**))dlsym(runner, "main") : NULL;
  if (run) return run(argc, argv);
  fprintf(stderr, "depute-run: %s. Install depute again\n", dlerror());
  return 1;
}
