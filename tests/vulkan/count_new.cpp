// Preloaded, it prints how often the backend, or the C++ library on its behalf, took heap memory.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

static struct Counter {
  long count;
  ~Counter() { std::printf("allocations: %ld\n", count); }
} counter;

void* operator new(size_t size) {
  Dl_info caller;
  if (dladdr(__builtin_return_address(0), &caller) &&
      (std::strstr(caller.dli_fname, "depute_vulkan") || std::strstr(caller.dli_fname, "stdc++"))) {
    ++counter.count;
  }
  return std::malloc(size);
}
