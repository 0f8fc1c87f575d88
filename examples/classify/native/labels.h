/* Reads a list of labels in UTF-8, with any line ends, and with or without a byte order mark. */
#include <stdio.h>
#include <string.h>

enum { LABEL_SIZE = 256 };

/* Copies the label at `index`. Returns 0 unless the file has `count` labels. */
static int read_label(const char* path, int index, int count, char label[LABEL_SIZE]) {
  FILE* file = fopen(path, "rb");
  if (!file) return perror(path), 0;
  char line[LABEL_SIZE];
  int found = 0;
  if (!fgets(line, 4, file) || strcmp(line, "\xEF\xBB\xBF") != 0) rewind(file);
  for (; fscanf(file, " %255[^\r\n]%*[^\r\n]", line) == 1; ++found) {
    if (found == index) strcpy(label, line);
  }
  fclose(file);
  if (found != count) fprintf(stderr, "%s needs %d lines of UTF-8, not %d\n", path, count, found);
  return found == count;
}
