// Usage: train MODEL PLUGIN sgd|adam. It trains on the batches in images.bin and labels.bin,
// halves the learning rate halfway, prints each loss, and saves trained.ptd.
#include <cstdio>
#include <depute/train.hpp>

constexpr int kSamples = 38, kBatch = 8, kBatches = 5, kPixels = 3 * 16 * 16;

template <class T>
std::vector<T> read(const char* path, size_t count) {
  std::vector<T> values(count);
  std::FILE* file = std::fopen(path, "rb");
  if (!file || std::fread(values.data(), sizeof(T), count, file) != count) std::abort();
  std::fclose(file);
  return values;
}

int main(int, char** argv) {
  depute::check(depute_load_plugin(argv[2]));
  const auto images = read<float>("images.bin", kSamples * kPixels);
  const auto labels = read<int64_t>("labels.bin", kSamples);
  const depute_optimizer optimizer =
      std::string(argv[3]) == "sgd" ? depute::sgd(0.02, 0.9, 1e-3) : depute::adam(3e-3, 1e-3);
  depute::Module module(argv[1]);
  depute::Trainer trainer(module, optimizer);
  for (int step = 0; step < 100; ++step) {
    if (step == 50) trainer.set_learning_rate(optimizer.learning_rate / 2);
    const int first = step % kBatches * kBatch, count = std::min(kBatch, kSamples - first);
    std::printf("%.9g\n",
                trainer.step({depute::tensor(&images[first * kPixels], {count, 3, 16, 16}),
                              depute::tensor(&labels[first], {count})}));
  }
  trainer.save("trained.ptd");
}
