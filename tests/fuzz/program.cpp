// The input is a .pte file, and perhaps a .ptd file straight after it.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "harness.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view both(reinterpret_cast<const char*>(data), size);
  // A training program holds the start of a .ptd file itself, so look past its segments.
  uint64_t segments[2] = {};
  if (size >= 40) std::memcpy(segments, data + 24, sizeof(segments));
  const size_t mark = both.find("FT01FH01", std::max<uint64_t>(segments[0] + segments[1], 4));
  const size_t end = mark == both.npos ? size : mark - 4;
  const int ran = fuzz::load_and_run(both.substr(0, end), both.substr(end));
  // Seeds that do not run would test little.
  static const bool must_run = std::getenv("DEPUTE_FUZZ_MUST_RUN");
  if (must_run && !ran) std::printf("no run succeeded: %s\n", depute_last_error());
  return 0;
}
