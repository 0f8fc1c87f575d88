// Usage: replay MUTATIONS FILE...
// Tries each case, and then that many seeded mutations of it. Prints a line for each file: its own
// Outcome, and how many of the mutations had each. One that crashes is left in ./finding.
#include <sanitizer/common_interface_defs.h>

#include <fstream>
#include <iostream>
#include <iterator>

#include "case.hpp"

static std::vector<uint8_t> changed;

int main(int count, char** words) {
  __sanitizer_set_death_callback([] {
    std::ofstream("finding", std::ios::binary) << std::string(changed.begin(), changed.end());
  });
  for (int i = 2; i < count; ++i) {
    std::ifstream file(words[i], std::ios::binary);
    const std::vector<uint8_t> original(std::istreambuf_iterator<char>(file), {});
    std::cout << int(try_case(original.data(), original.size())) << std::flush;
    int outcomes[4] = {};
    for (uint32_t left = std::stoi(words[1]); left > 0; --left) {
      changed = original;
      mutate(changed.data(), changed.size(), (left + 65536 * i) * 2654435761u);
      ++outcomes[int(try_case(changed.data(), changed.size()))];
    }
    for (const int times : outcomes) std::cout << ' ' << times;
    std::cout << std::endl;
  }
}
