/* Reads a binary PPM file of 224 by 224 pixels, with ImageNet's normalization. */
#include <stdio.h>

enum { SIDE = 224, PIXELS = SIDE * SIDE };

/* Fills 3 * PIXELS floats, one channel after another. Returns 0 on failure. */
static int read_photograph(const char* path, float* image) {
  const float mean[] = {0.485f, 0.456f, 0.406f}, deviation[] = {0.229f, 0.224f, 0.225f};
  FILE* file = fopen(path, "rb");
  int width = 0, height = 0, most = 0, byte = EOF;
  if (file && fscanf(file, "P6 %d %d %d%*c", &width, &height, &most) == 3 && width == SIDE &&
      height == SIDE && most == 255) {
    for (int i = 0; i < 3 * PIXELS && (byte = fgetc(file)) != EOF; ++i) {
      image[i % 3 * PIXELS + i / 3] = (byte / 255.0f - mean[i % 3]) / deviation[i % 3];
    }
  }
  if (file) fclose(file);
  if (byte == EOF) fprintf(stderr, "%s is not a binary PPM file of 224 by 224 pixels\n", path);
  return byte != EOF;
}
