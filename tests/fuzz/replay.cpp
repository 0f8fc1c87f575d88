// Runs a fuzz target without libFuzzer: replay_NAME [--mutations N] [--seed N] FILE_OR_FOLDER...
//
// It runs each file, and then N mutants of them. One that crashes is left in ./crash.
#include <sanitizer/common_interface_defs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>
#include <vector>

extern "C" {
int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);
__attribute__((weak)) int LLVMFuzzerInitialize(int* argc, char*** argv);
__attribute__((weak)) size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most,
                                                     unsigned seed);
}

namespace {

using Bytes = std::vector<uint8_t>;

// Only a hang takes this long, even on a busy machine.
constexpr unsigned kSecondsEach = 120;

std::mt19937 random_bits;
Bytes current;
std::string current_name;

void save_current() {
  std::ofstream("crash").write(reinterpret_cast<const char*>(current.data()), current.size());
  std::fprintf(stderr, "The input came from %s, and is now in ./crash\n", current_name.c_str());
}

void test(Bytes input, const std::string& name) {
  current = input, current_name = name;
  alarm(kSecondsEach);
  LLVMFuzzerTestOneInput(input.data(), input.size());
}

}  // namespace

// libFuzzer's own, which custom mutators call.
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t) {
  constexpr int64_t kEdges[] = {0, 1, 2, 3, -1, 127, 255, 65536, INT32_MAX, INT32_MIN, INT64_MAX};
  if (size == 0 || random_bits() % 32 == 0) return size ? random_bits() % size : 0;
  const size_t width = size_t{1} << random_bits() % 4, at = random_bits() % size / width * width;
  if (random_bits() % 2) {
    std::memcpy(data + at, &kEdges[random_bits() % std::size(kEdges)], std::min(width, size - at));
  } else {
    data[at] += random_bits() % 2 ? 1 << random_bits() % 8 : random_bits() % 9 - 4;
  }
  return size;
}

int main(int argc, char** argv) {
  namespace fs = std::filesystem;
  if (LLVMFuzzerInitialize) LLVMFuzzerInitialize(&argc, &argv);
  __sanitizer_set_death_callback(save_current);
  size_t mutations = 0;
  std::vector<std::string> paths;
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    if (word == "--mutations" && i + 1 < argc) {
      mutations = std::stoul(argv[++i]);
    } else if (word == "--seed" && i + 1 < argc) {
      random_bits.seed(std::stoul(argv[++i]));
    } else if (fs::is_directory(word)) {
      for (const fs::path path : fs::directory_iterator(word)) paths.push_back(path);
    } else {
      paths.push_back(word);
    }
  }
  std::sort(paths.begin(), paths.end());
  std::vector<Bytes> files;
  for (const std::string& path : paths) {
    Bytes& file = files.emplace_back(fs::file_size(path));
    std::ifstream(path).read(reinterpret_cast<char*>(file.data()), file.size());
    test(file, path);
  }
  if (files.empty()) return std::fputs("There are no files to replay\n", stderr), 2;
  for (size_t i = 0; i < mutations; ++i) {
    Bytes mutant = files[i % files.size()];
    for (int steps = 1 + random_bits() % 3; steps > 0; --steps) {
      const size_t size = mutant.size(), most = 2 * size + 4096;
      mutant.resize(most);
      mutant.resize(LLVMFuzzerCustomMutator
                        ? LLVMFuzzerCustomMutator(mutant.data(), size, most, random_bits())
                        : LLVMFuzzerMutate(mutant.data(), size, most));
    }
    test(mutant, paths[i % files.size()]);
  }
  std::printf("Replayed %zu files and %zu mutants\n", files.size(), mutations);
}
