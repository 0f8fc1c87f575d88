/* Changes each word of a blob in turn, and runs what passes the check. It is built with
 * AddressSanitizer, and every space is an allocation of its own. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "blob.h"

static int run(const Blob* blob, size_t size) {
  if (cadence_check(blob, size)) return 0;
  int8_t** spaces = calloc(space_count(blob), sizeof(int8_t*));
  spaces[0] = (int8_t*)blob;
  for (uint32_t i = 1; i < space_count(blob); ++i) spaces[i] = calloc(blob->spaces[i].size, 1);
  for (uint32_t i = 0; i < blob->instruction_count; ++i)
    cadence_run(&instructions_of(blob)[i], spaces);
  for (uint32_t i = 1; i < space_count(blob); ++i) free(spaces[i]);
  free(spaces);
  return 1;
}

int main(void) {
  static char file[1 << 16];
  const size_t size = fread(file, 1, sizeof(file), stdin);
  uint32_t* words = memcpy(malloc(size), file, size);
  int ran = 0, tried = 0;
  if (!run((Blob*)words, size)) return 1;
  for (size_t i = 0; i < size / 4; ++i) {
    const uint32_t old = words[i];
    const uint32_t values[] = {0, old + 1, old - 1, old * 2, 1 << 20, INT32_MAX, 1u << 31, ~0u};
    for (size_t v = 0; v < sizeof(values) / sizeof(*values); ++v, ++tried) {
      words[i] = values[v];
      ran += run((Blob*)words, size);
    }
    words[i] = old;
  }
  free(words);
  printf("%d %d\n", ran, tried);
  return 0;
}
