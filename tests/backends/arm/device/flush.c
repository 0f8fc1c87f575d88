/* Calls the backend's own cache maintenance on the board, in and then out of privileged mode. */
#include "depute_ethos_u.h"

int main(void) {
  const char* ram = (const char*)0x21000000;
  if (!depute_ethos_u_flush_cache(ram + 16, 0) || !depute_ethos_u_flush_cache(ram + 48, 49) ||
      !depute_ethos_u_flush_cache(ram + 256, 32)) {
    return 1;
  }
  __asm__ volatile("msr control, %0\n isb" : : "r"(1) : "memory");
  return depute_ethos_u_flush_cache(ram, 32);
}
