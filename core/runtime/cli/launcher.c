/* The depute-run of a manylinux wheel. A wheel's scripts are apart from its libraries until it is
 * installed, so auditwheel refuses a script that links one. This opens the runner instead. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char** argv) {
  void* runner = dlopen("libdepute-run.so", RTLD_NOW);
  int (*run)(int, char**) = runner ? (int (*)(int, char**))dlsym(runner, "main") : NULL;
  if (run) return run(argc, argv);
  fprintf(stderr, "depute-run: %s. Install depute again\n", dlerror());
  return 1;
}
