// Preloaded, it prints how often the backend, or the C++ library on its behalf, took heap memory.
#include <link.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

static struct Counter {
  long count;
  ~Counter() { std::printf("allocations: %ld\n", count); }
} counter;

// dladdr would also search the symbols of the driver's compiler, which takes minutes.
static int is_counted(dl_phdr_info* library, size_t, void* caller) {
  const auto offset = reinterpret_cast<size_t>(caller) - library->dlpi_addr;
  for (int i = 0; i < library->dlpi_phnum; ++i) {
    if (offset - library->dlpi_phdr[i].p_vaddr >= library->dlpi_phdr[i].p_memsz) continue;
    const char* name = library->dlpi_name;
    return std::strstr(name, "depute_vulkan") || std::strstr(name, "stdc++") ? 1 : -1;
  }
  return 0;
}

void* operator new(size_t size) {
  counter.count += dl_iterate_phdr(is_counted, __builtin_return_address(0)) > 0;
  return std::malloc(size);
}
