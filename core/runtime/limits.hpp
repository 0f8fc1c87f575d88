// The most that a file may ask for. depute.h says what each limit counts.
#pragma once

#include "runtime/value.hpp"

namespace depute {

struct Limits {
  uint64_t memory = uint64_t{64} << 30, rank = kMaxRank, nesting = 64, methods = 4096,
           inputs = 4096, items = 10'000'000, iterations = 100'000'000;
};

}  // namespace depute
