/* Start-up code, a clock and a console for Arm's AN547 board, as QEMU emulates it (mps3-an547). */
#include "board.h"

#include <string.h>

#define REGISTER(address) (*(volatile uint32_t*)(address))
#define CPACR REGISTER(0xe000ed88)
#define SYST_CSR REGISTER(0xe000e010)
#define SYST_RVR REGISTER(0xe000e014)
#define SYST_CVR REGISTER(0xe000e018)
#define ICSR REGISTER(0xe000ed04)
#define SYSTICK_IS_PENDING (ICSR >> 26 & 1)
#define SYSTICK_PERIOD (1u << 24)

enum { SYS_WRITE0 = 0x04, SYS_EXIT = 0x18, EXIT_SUCCEEDED = 0x20026, EXIT_FAILED = 0x20023 };

extern char stack_limit[], stack_top[], data_image[], data_start[], data_end[];
extern char bss_start[], bss_end[];
int main(void);

/* Makes a semihosting request to the debugger or to QEMU. */
static void semihost(uint32_t operation, uintptr_t argument) {
  register uint32_t r0 __asm__("r0") = operation;
  register uintptr_t r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void board_print(const char* text) { semihost(SYS_WRITE0, (uintptr_t)text); }

static volatile uint32_t periods;
static void on_systick(void) { ++periods; }

/* SysTick counts down at the processor's 32 MHz, and interrupts as it reaches 0. */
uint64_t board_now_ns(void) {
  uint32_t whole, part;
  do {
    whole = periods;
    part = (SYSTICK_PERIOD - SYST_CVR) % SYSTICK_PERIOD;
  } while (SYSTICK_IS_PENDING || whole != periods);
  return ((uint64_t)whole * SYSTICK_PERIOD + part) * 125 / 4;
}

static void fault(void) {
  __asm__ volatile("msr msp, %0" : : "r"(stack_top)); /* the stack may have overflowed */
  board_print("the processor faulted\n");
  semihost(SYS_EXIT, EXIT_FAILED);
}

void reset(void) {
  CPACR |= 0xf << 20; /* switches on the floating-point and vector unit */
  __asm__ volatile("dsb; isb; msr msplim, %0" : : "r"(stack_limit) : "memory");
  memcpy(data_start, data_image, (size_t)(data_end - data_start));
  memset(bss_start, 0, (size_t)(bss_end - bss_start));
  SYST_RVR = SYSTICK_PERIOD - 1;
  SYST_CVR = 0;
  SYST_CSR = 7; /* enables SysTick and its interrupt, on the processor's clock */
  semihost(SYS_EXIT, main() ? EXIT_FAILED : EXIT_SUCCEEDED);
}

__attribute__((section(".vectors"), used)) static const struct {
  void* stack;
  void (*handlers[15])(void); /* Reset, NMI, HardFault (all faults escalate to it), SysTick */
} kVectors = {stack_top, {reset, fault, fault, [14] = on_systick}};
