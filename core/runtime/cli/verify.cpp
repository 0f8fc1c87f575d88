#include "runtime/cli/verify.hpp"

#include <cmath>
#include <deque>

#include "kernels/support/dtype.hpp"
#include "runtime/api/api.hpp"
#include "runtime/cli/npy.hpp"

namespace depute {
namespace {

using flat::Table;

// The field indices of four FlatBuffer tables (depute/format/bundle.py): the bundle of tests, one
// test, an input or output array, and a limit. A limit is another way for an output to pass: it has
// its own reference array, and bounds on the largest error and on the summed squared error.
enum { kCases };
enum { kMethod, kInputs, kOutputs };
enum { kNpy, kRelative, kAbsolute, kLimits };
enum { kLimitAbsolute = 1, kLimitNoise };

constexpr char kDamaged[] = "the bundled tests are damaged, or from a newer depute";

Array array_of(Table item, depute_dtype wanted) {
  const auto npy = item.vector<uint8_t>(kNpy);
  if (npy.empty()) throw std::runtime_error(kDamaged);
  return parse_npy({static_cast<const char*>(npy.bytes()), npy.size()}, "a bundled test", wanted);
}

template <class T>
std::vector<T> elements(const depute_argument& value) {
  if (value.kind != DEPUTE_TENSOR) {
    return {value.kind == DEPUTE_REAL ? static_cast<T>(value.real) : static_cast<T>(value.integer)};
  }
  const bool complex = value.dtype == DEPUTE_COMPLEX64;
  std::vector<T> result(element_count(value) * (1 + complex));
  convert(value.data, complex ? DType::kFloat32 : static_cast<DType>(value.dtype), result.data(),
          static_cast<DType>(v1::dtype_of<T>), result.size());
  return result;
}

// Sets an input from a test's array. A string or None input keeps its exported value.
void set_input(Table item, depute_argument& input, std::deque<Array>& kept) {
  if (input.kind == DEPUTE_STRING || input.kind == DEPUTE_NONE) return;
  const depute_argument given = kept.emplace_back(array_of(item, input.dtype)).argument();
  if (input.kind == DEPUTE_TENSOR) {
    input = given;
    return;
  }
  if (given.rank) throw std::runtime_error(kDamaged);
  input.real = elements<double>(given)[0];
  if (input.kind != DEPUTE_REAL) input.integer = elements<int64_t>(given)[0];
}

template <class T, class Close>
std::string first_difference(const Output& got, const depute_argument& want, const Close& close) {
  const std::vector<T> actual = elements<T>(got), expected = elements<T>(want);
  if (actual.size() != expected.size()) return "it has another dtype than was expected";
  for (size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] == expected[i] || close(actual[i], expected[i])) continue;
    Message text;
    text.append({"element ", i, " is ", actual[i], ", but ", expected[i], " was expected"});
    return text.text();
  }
  return "";
}

bool is_float(depute_dtype dtype) {
  return dtype == DEPUTE_FLOAT16 || dtype == DEPUTE_FLOAT32 || dtype == DEPUTE_FLOAT64 ||
         dtype == DEPUTE_COMPLEX64;
}

template <class T>
bool is_within(const Output& got, const depute_argument& reference, Table limit) {
  const std::vector<T> actual = elements<T>(got), expected = elements<T>(reference);
  if (actual.size() != expected.size()) return false;
  double worst = 0, noise = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
    double error = std::abs(static_cast<double>(actual[i]) - static_cast<double>(expected[i]));
    if (std::isnan(error)) return false;
    // Unequal integers differ by at least 1, even if they convert to the same double.
    if (std::is_integral_v<T>) error = std::max(error, 1.0);
    worst = std::max(worst, error);
    noise += error * error;
  }
  return worst <= limit.get<double>(kLimitAbsolute) || noise <= limit.get<double>(kLimitNoise);
}

bool is_within_a_limit(const Output& got, Table item) {
  const auto limits = item.vector<Table>(kLimits);
  for (size_t i = 0; i < limits.size(); ++i) {
    const Array array = array_of(limits[i], -1);
    const auto within = is_float(array.dtype) ? is_within<double> : is_within<int64_t>;
    if (got.shape() == array.sizes && within(got, array.argument(), limits[i])) return true;
  }
  return false;
}

std::string problem_with(const Output& got, Table item, const Tolerance& tolerance) {
  if (got.kind == DEPUTE_STRING || got.kind == DEPUTE_NONE) return "";
  if (is_within_a_limit(got, item)) return "";
  const Array expected = array_of(item, -1);
  const depute_argument want = expected.argument();
  if (got.shape() != expected.sizes) {
    Message text;
    text.append({"its shape is ", Sizes(got.sizes, got.rank), ", but ",
                 Sizes(want.sizes, want.rank), " was expected"});
    return text.text();
  }
  if (!is_float(want.dtype)) {
    return first_difference<int64_t>(got, want, [](int64_t, int64_t) { return false; });
  }
  const double relative = tolerance.relative.value_or(item.get<double>(kRelative));
  const double absolute = tolerance.absolute.value_or(item.get<double>(kAbsolute));
  return first_difference<double>(got, want, [&](double actual, double expected) {
    if (!std::isfinite(expected)) return std::isnan(actual) && std::isnan(expected);
    return std::abs(actual - expected) <= absolute + relative * std::abs(expected);
  });
}

std::string problem_with(Module& module, Table test, const Tolerance& tolerance) {
  const std::string method(test.string(kMethod));
  const auto given = test.vector<Table>(kInputs), expected = test.vector<Table>(kOutputs);
  std::deque<Array> kept;
  size_t count = 0;
  check(depute_method_arity(module.handle(), method.c_str(), &count, nullptr));
  if (given.size() != count) throw std::runtime_error(kDamaged);
  std::vector<depute_argument> inputs(count);
  for (size_t i = 0; i < inputs.size(); ++i) {
    check(depute_describe_input(module.handle(), method.c_str(), i, &inputs[i]));
    set_input(given[i], inputs[i], kept);
  }
  const std::vector<Output> outputs = module.run(inputs, method);
  if (outputs.size() != expected.size()) throw std::runtime_error(kDamaged);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string problem = problem_with(outputs[i], expected[i], tolerance);
    if (!problem.empty()) return "output " + std::to_string(i) + ": " + problem;
  }
  return "";
}

}  // namespace

void run_tests(Module& module, const std::string& path, const Tolerance& tolerance,
               const depute_limits* limits, const Listener& listener) {
  HostPlatform platform;
  Context ctx(platform);
  check(read_limits(limits, ctx.limits).code);
  Program program;
  if (!platform.file.open(path.c_str(), ctx.message()).ok() ||
      !program.open(ctx, platform.file.bytes(), {}).ok()) {
    throw std::runtime_error(ctx.message().text());
  }
  depute_bytes bytes;
  if (!program.named_data(ctx, "depute.tests", bytes).ok()) {
    throw std::runtime_error("the file has no tests. Add some with Program.with_test");
  }
  const flat::Buffer buffer(bytes.data, bytes.size);
  const auto tests = buffer.root().vector<Table>(kCases);
  if (buffer.identifier() != "DT01" || tests.empty()) throw std::runtime_error(kDamaged);
  for (size_t i = 0; i < tests.size(); ++i) {
    const std::string problem = problem_with(module, tests[i], tolerance);
    if (buffer.damaged()) throw std::runtime_error(kDamaged);
    listener(i, problem);
  }
}

}  // namespace depute
