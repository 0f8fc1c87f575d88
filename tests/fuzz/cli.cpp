// What depute-run parses itself: a .npy file, or the tests that are bundled in a .pte file.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>

#include "harness.hpp"
#include "runtime/cli/npy.hpp"
#include "runtime/cli/verify.hpp"
#include "runtime/strided_copy.hpp"

namespace {

void read_array(const std::string& file) {
  const depute::Array array = depute::parse_npy(file, "the input", DEPUTE_BFLOAT16);
  const depute_argument input = array.argument();
  std::vector<char> dense(array.data.size());
  depute::gather(input.data, input.strides, {input.sizes, static_cast<size_t>(input.rank)},
                 depute_dtype_size(input.dtype), dense.data());
}

void run_tests(const std::string& file) {
  static const int fd = memfd_create("program", 0);
  if (ftruncate(fd, 0) || pwrite(fd, file.data(), file.size(), 0) < 0) std::abort();
  const std::string path = "/proc/self/fd/" + std::to_string(fd);
  const depute_load_options options = fuzz::small_options();
  depute::Module module(path, &options);
  depute::run_tests(module, path, {}, options.limits, [](size_t, const std::string&) {});
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string file(reinterpret_cast<const char*>(data), size);
  try {
    size >= 8 && file.compare(4, 4, "ET12") == 0 ? run_tests(file) : read_array(file);
  } catch (const std::runtime_error&) {
    // A refusal. Any other exception would reach the user without a cause.
  }
  return 0;
}
