// depute-run: runs a .pte file with no Python.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <deque>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "depute/system.hpp"
#include "kernels/support/dtype.hpp"
#include "runtime/cli/folder.hpp"
#include "runtime/cli/nearby_plugins.hpp"
#include "runtime/cli/npy.hpp"
#include "runtime/cli/process.hpp"
#include "runtime/cli/prompt.hpp"
#include "runtime/cli/trace.hpp"
#include "runtime/cli/verify.hpp"
#include "runtime/host/atomic_write.hpp"

namespace depute {
namespace {

namespace fs = std::filesystem;

constexpr char kUsage[] = R"(usage: depute-run FILE [INPUT...] [options]
       depute-run FILE --prompt TEXT [--system TEXT | --raw] [--max-tokens N] [options]
       depute-run --verify FOLDER [options]

Runs a .pte file. An INPUT is a .npy file, or the value of a number or a string.
With no INPUT, tensors are filled with ones, at their largest sizes.

  --method NAME               default: forward
  --weights FILE              the .ptd file, if the weights were saved apart
  --output FOLDER             writes output_0.npy, output_1.npy, ...
  --plugin LIBRARY            loads a backend or kernels; may be repeated
  --option BACKEND.KEY=VALUE  a backend's run-time option; may be repeated
  --threads N                 default: the usable cores
  --runs N                    runs N times, and reports the median time
  --seed N                    seeds the model's random numbers
  --trace FILE                writes a Chrome trace of the runs, for `depute profile --read`
  --verify                    runs the tests that are bundled in the file instead
  --rtol X, --atol X          replace their tolerances
  --timeout SECONDS           with a FOLDER, the limit for each file; default: 60
  --checksum                  also refuses a file that has no checksum to verify
  --no-checksum               does not compare the file and its weights with their checksums
  --limit NAME=N              sets one of the limits: memory (in bytes), rank, nesting, methods,
                              inputs, items, iterations; may be repeated

With --prompt, a language model replies to the text, or with --raw continues it.

With a FOLDER, it verifies each .pte file there, survives a crash in any, and writes results.txt.

It also loads libdepute_*.so from the folders in DEPUTE_PLUGIN_PATH, and from the plugins that pip
installed beside it.
)";

struct Command {
  std::string file, method = "forward", weights, output, trace;
  std::vector<std::string> inputs, plugins;
  std::deque<std::string> option_text;
  std::vector<depute_option> options;
  int64_t threads = 0, runs = 1, seed = -1;
  bool verify = false, checksum = false, no_checksum = false;
  depute_limits limits{};
  Tolerance tolerance;
  double timeout = 60;
  Prompt prompt;
};

template <class Number>
Number number(const std::string& text, const std::string& what, Number least) {
  std::istringstream stream(text);
  Number value;
  if (stream >> value && stream.eof() && value >= least) return value;
  throw std::runtime_error(what + " cannot be \"" + text + "\"");
}

depute_option parse_option(const std::string& text, std::deque<std::string>& kept) {
  const size_t dot = text.find('.'), equals = text.find('=');
  if (equals == text.npos || dot > equals) {
    throw std::runtime_error("--option takes BACKEND.KEY=VALUE, not \"" + text + "\"");
  }
  return {kept.emplace_back(text, 0, dot).c_str(),
          kept.emplace_back(text, dot + 1, equals - dot - 1).c_str(),
          kept.emplace_back(text, equals + 1).c_str()};
}

void parse_limit(const std::string& text, depute_limits& limits) {
  const std::pair<std::string, uint64_t*> known[] = {
      {"memory=", &limits.memory},        {"rank=", &limits.rank},
      {"nesting=", &limits.nesting},      {"methods=", &limits.methods},
      {"inputs=", &limits.inputs},        {"items=", &limits.items},
      {"iterations=", &limits.iterations}};
  for (const auto& [start, limit] : known) {
    if (text.rfind(start, 0) != 0) continue;
    *limit = number<int64_t>(text.substr(start.size()), "--limit " + start + "N: N", 1);
    return;
  }
  throw std::runtime_error("--limit takes NAME=N, not \"" + text +
                           "\"; depute-run --help has the names");
}

void parse(const std::vector<std::string>& words, Command& command) {
  command.limits.struct_size = sizeof(command.limits);
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    const auto value = [&] {
      if (++i == words.size()) throw std::runtime_error(word + " needs a value");
      return words[i];
    };
    if (word == "--method") {
      command.method = value();
    } else if (word == "--weights") {
      command.weights = value();
    } else if (word == "--output") {
      command.output = value();
    } else if (word == "--plugin") {
      command.plugins.push_back(os::utf8_of(fs::absolute(os::path_of(value()))));
    } else if (word == "--option") {
      command.options.push_back(parse_option(value(), command.option_text));
    } else if (word == "--threads") {
      command.threads = number<int64_t>(value(), word, 1);
    } else if (word == "--runs") {
      command.runs = number<int64_t>(value(), word, 1);
    } else if (word == "--trace") {
      command.trace = value();
    } else if (word == "--prompt") {
      command.prompt.text = value();
    } else if (word == "--system") {
      command.prompt.system = value();
    } else if (word == "--raw") {
      command.prompt.is_raw = true;
    } else if (word == "--max-tokens") {
      command.prompt.max_tokens = number<int64_t>(value(), word, 1);
    } else if (word == "--verify") {
      command.verify = true;
    } else if (word == "--checksum") {
      command.checksum = true;
    } else if (word == "--no-checksum") {
      command.no_checksum = true;
    } else if (word == "--limit") {
      parse_limit(value(), command.limits);
    } else if (word == "--rtol") {
      command.tolerance.relative = number(value(), word, 0.0);
    } else if (word == "--atol") {
      command.tolerance.absolute = number(value(), word, 0.0);
    } else if (word == "--timeout") {
      command.timeout = number(value(), word, 0.001);
    } else if (word == "--seed") {
      command.seed = number<int64_t>(value(), word, 0);
    } else if (word.rfind("--", 0) == 0) {
      throw std::runtime_error("there is no option " + word + "; see depute-run --help");
    } else if (command.file.empty()) {
      command.file = word;
    } else {
      command.inputs.push_back(word);
    }
  }
}

Module load(const Command& command, const std::string& file) {
  const std::string failures = load_nearby_plugins();
  for (const std::string& plugin : command.plugins) check(depute_load_plugin(plugin.c_str()));
  depute_load_options options{};
  options.struct_size = sizeof(options);
  options.threads = command.threads;
  options.limits = &command.limits;
  options.verify = command.checksum;
  if (command.no_checksum) options.flags = DEPUTE_LOAD_SKIP_CHECKSUM;
  options.options = command.options.data();
  options.option_count = command.options.size();
  if (!command.weights.empty()) options.weights_path = command.weights.c_str();
  try {
    Module module(file, &options);
    if (command.seed >= 0) module.seed(command.seed);
    for (size_t i = 0; const char* why = depute_why_skipped(module.handle(), i); ++i) {
      std::fprintf(stderr, "depute-run: skipped alternative %zu: %s\n", i, why);
    }
    return module;
  } catch (const Error& error) {
    const bool missing = error.status == DEPUTE_UNAVAILABLE;
    throw Error(error.status, error.what() + (missing ? " (see --plugin)" + failures : ""));
  }
}

Array ones(const depute_argument& like) {
  Array array{like.dtype, {like.sizes, like.sizes + like.rank}, {}, {}};
  const std::vector<uint8_t> bytes(element_count(like), 1);
  array.data.resize(bytes.size() * depute_dtype_size(like.dtype));
  convert(bytes.data(), DType::kUInt8, array.data.data(), static_cast<DType>(like.dtype),
          bytes.size());
  return array;
}

std::vector<depute_argument> read_inputs(const Command& command, const Module& module,
                                         std::deque<Array>& kept) {
  size_t count = 0;
  check(depute_method_arity(module.handle(), command.method.c_str(), &count, nullptr));
  const bool given = !command.inputs.empty();
  // If the number of inputs is wrong, pass them on unread, and the run will report the error.
  std::vector<depute_argument> inputs(given ? command.inputs.size() : count);
  for (size_t i = 0; i < count && inputs.size() == count; ++i) {
    depute_argument& input = inputs[i];
    check(depute_describe_input(module.handle(), command.method.c_str(), i, &input));
    const std::string what = "input " + std::to_string(i), &word = given ? command.inputs[i] : what;
    if (input.kind == DEPUTE_TENSOR) {
      input = kept.emplace_back(given ? read_npy(word, input.dtype) : ones(input)).argument();
    } else if (given && input.kind == DEPUTE_STRING) {
      input.string = command.inputs[i].c_str();
    } else if (given && input.kind == DEPUTE_REAL) {
      input.real = number(word, what, -HUGE_VAL);
    } else if (given && input.kind != DEPUTE_NONE) {
      input.integer = word == "True" ? 1 : word == "False" ? 0 : number(word, what, INT64_MIN);
    }
  }
  return inputs;
}

void print(size_t index, const Output& output) {
  constexpr size_t kShown = 8;
  Message line;
  line.append({"output ", index, ": "});
  if (output.kind == DEPUTE_TENSOR) {
    const DType dtype = static_cast<DType>(output.dtype);
    line.append({dtype, Sizes(output.sizes, output.rank)});
    double first[kShown];
    const size_t count = dtype == DType::kComplex64 ? 0 : std::min(kShown, output.size());
    convert(output.data, dtype, first, DType::kFloat64, count);
    for (size_t i = 0; i < count; ++i) line.append({" ", first[i]});
    if (count < output.size()) line.append({" ..."});
  } else if (output.kind == DEPUTE_STRING || output.kind == DEPUTE_NONE) {
    line.append({output.string ? output.string : "None"});
  } else {
    line.append({Scalar{output.kind, output.integer, output.real}});
  }
  std::puts(line.text());
}

void write(const std::map<std::string, std::string>& contents) {
  // Being killed during the write could leave a temporary file behind.
  ignore_interruptions();
  std::vector<NewFile> files;
  for (const auto& [path, data] : contents) files.push_back({path, {{data.data(), data.size()}}});
  Message message;
  if (!replace_files(files, message).ok()) throw std::runtime_error(message.text());
}

void verify(const Command& command) {
  if (!command.inputs.empty() || !command.trace.empty()) {
    throw std::runtime_error("--verify runs the file's own inputs; give it no INPUT or --trace");
  }
  const auto test = [&](const std::string& file, const Listener& listener) {
    Module module = load(command, file);
    run_tests(module, file, command.tolerance, &command.limits, listener);
  };
  if (std::error_code unreadable; fs::is_directory(os::path_of(command.file), unreadable)) {
    return verify_folder(command.file, command.timeout, [&](const std::string& file) {
      std::string first;
      test(file, [&](size_t i, const std::string& problem) {
        if (first.empty() && !problem.empty()) first = "test " + std::to_string(i) + ", " + problem;
      });
      return first;
    });
  }
  size_t count = 0, failed = 0;
  test(command.file, [&](size_t i, const std::string& problem) {
    std::printf("test %zu: %s%s\n", i, problem.empty() ? "passed" : "FAILED: ", problem.c_str());
    ++count, failed += !problem.empty();
  });
  if (!failed) return;
  throw std::runtime_error(std::to_string(failed) + " of " + std::to_string(count) +
                           " tests failed");
}

void reply(const Command& command) {
  if (!command.inputs.empty() || !command.trace.empty() || !command.output.empty()) {
    throw std::runtime_error("--prompt only prints a reply; give it no INPUT, --trace or --output");
  }
  print_reply(load(command, command.file), command.prompt);
}

// Refuses to replace a file that is not JSON, as `--trace input.npy` would.
void check_trace_path(const std::string& name) {
  const fs::path path = os::path_of(name);
  if (std::error_code unreadable; !fs::is_regular_file(path, unreadable)) return;
  char first;
  if (std::ifstream(path) >> first && first != '{' && first != '[') {
    throw std::runtime_error(name + " exists and is not a trace. Give --trace a new file's name");
  }
}

// Returns a number or a bool as a tensor of rank 0, which points into `output`.
depute_argument as_tensor(const Output& output) {
  if (output.kind == DEPUTE_TENSOR) return output;
  static constexpr bool kBools[] = {false, true};
  const auto tensor = [](depute_dtype dtype, const void* data) {
    depute_argument result{};
    result.dtype = dtype, result.data = const_cast<void*>(data);
    return result;
  };
  if (output.kind == DEPUTE_BOOLEAN) return tensor(DEPUTE_BOOL, kBools + (output.integer != 0));
  if (output.kind == DEPUTE_REAL) return tensor(DEPUTE_FLOAT64, &output.real);
  return tensor(DEPUTE_INT64, &output.integer);
}

void run(const Command& command) {
  if (command.verify) return verify(command);
  if (command.prompt.text) return reply(command);
  check_trace_path(command.trace);
  Trace trace;
  Module module = trace.span("load", "load", [&] { return load(command, command.file); });
  std::deque<Array> arrays;
  const std::vector<depute_argument> inputs = read_inputs(command, module, arrays);
  // Only the first run's outputs are kept, since a run may change the inputs or the model's state.
  std::vector<Output> outputs;
  std::vector<double> times;
  if (!command.trace.empty()) {
    outputs = trace.span("load", "first run", [&] { return module.run(inputs, command.method); });
    module.reset();
    if (command.seed >= 0) module.seed(command.seed);
    trace.listen(module);
  }
  for (int64_t i = 0; i < command.runs; ++i) {
    const auto start = std::chrono::steady_clock::now();
    auto results =
        trace.span("run", command.method, [&] { return module.run(inputs, command.method); });
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    times.push_back(time.count());
    if (outputs.empty()) outputs = std::move(results);
  }
  std::map<std::string, std::string> files;
  if (!command.trace.empty())
    files[command.trace] = trace.json(depute_alternative(module.handle()));
  if (!command.output.empty()) fs::create_directories(os::path_of(command.output));
  for (size_t i = 0; i < outputs.size(); ++i) {
    print(i, outputs[i]);
    const bool is_numeric = outputs[i].kind != DEPUTE_STRING && outputs[i].kind != DEPUTE_NONE;
    if (command.output.empty() || !is_numeric) continue;
    files[command.output + "/output_" + std::to_string(i) + ".npy"] = to_npy(as_tensor(outputs[i]));
  }
  write(files);
  std::sort(times.begin(), times.end());
  std::printf("time: %.3f ms (median of %zu)\n", times[times.size() / 2], times.size());
}

}  // namespace
}  // namespace depute

int main(int argc, char** argv) {
  const std::vector<std::string> words = depute::start_process(argc, argv);
  const auto has = [&](const char* word) { return std::count(words.begin(), words.end(), word); };
  if (has("--help") || has("-h")) return std::fputs(depute::kUsage, stdout), 0;
  try {
    depute::Command command;
    depute::parse(words, command);
    if (command.file.empty()) return std::fputs(depute::kUsage, stderr), 2;
    depute::run(command);
    if (std::fflush(stdout) != 0) return std::perror("depute-run: cannot print"), 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "depute-run: %s\n", error.what());
    return 1;
  }
}
