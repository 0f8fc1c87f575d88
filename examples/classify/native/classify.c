/* Classifies an image with the C API. Usage: classify_c resnet50.pte cat.ppm labels.txt */
#include <depute/depute.h>

#include "labels.h"
#include "photograph.h"

int main(int argc, char** argv) {
  static float image[3 * PIXELS];
  if (argc != 4) return fputs("usage: classify_c MODEL PHOTOGRAPH LABELS\n", stderr), 2;
  if (!read_photograph(argv[2], image)) return 1;

  depute_module* module;
  depute_argument output = {0};
  const depute_argument input = {.kind = DEPUTE_TENSOR,
                                 .dtype = DEPUTE_FLOAT32,
                                 .rank = 4,
                                 .sizes = {1, 3, SIDE, SIDE},
                                 .data = image};
  if (depute_load(argv[1], NULL, &module) || depute_run(module, NULL, &input, 1, &output, 1)) {
    fprintf(stderr, "%s\n", depute_last_error());
    depute_free(module);
    return 1;
  }
  const float* logits = output.data;
  int best = 0;
  for (int i = 1; i < output.sizes[1]; ++i) best = logits[i] > logits[best] ? i : best;

  char label[LABEL_SIZE];
  const int named = read_label(argv[3], best, (int)output.sizes[1], label);
  if (named) printf("%d %.5f %s\n", best, logits[best], label);
  depute_free(module);
  return !named;
}
