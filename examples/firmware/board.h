/* What the application needs from the board. */
#ifndef BOARD_H_
#define BOARD_H_

#include <stdint.h>

uint64_t board_now_ns(void);
void board_print(const char* text);

#endif
