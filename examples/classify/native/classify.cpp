// Classifies an image with the C++ API. Usage: classify_cpp resnet50.pte cat.ppm labels.txt
#include <algorithm>
#include <depute/module.hpp>

#include "labels.h"
#include "photograph.h"

int main(int argc, char** argv) try {
  std::vector<float> image(3 * PIXELS);
  if (argc != 4) return fputs("usage: classify_cpp MODEL PHOTOGRAPH LABELS\n", stderr), 2;
  if (!read_photograph(argv[2], image.data())) return 1;

  depute::Module module(argv[1]);
  const auto outputs = module.run({depute::tensor(image.data(), {1, 3, SIDE, SIDE})});
  const float* logits = outputs[0].as<float>();
  const int best = std::max_element(logits, logits + outputs[0].size()) - logits;

  char label[LABEL_SIZE];
  if (!read_label(argv[3], best, outputs[0].size(), label)) return 1;
  printf("%d %.5f %s\n", best, logits[best], label);
} catch (const depute::Error& error) {
  fprintf(stderr, "%s\n", error.what());
  return 1;
}
