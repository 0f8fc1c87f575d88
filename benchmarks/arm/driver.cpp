// Runs a model twice on one thread, and calls getppid around the second run.
//
//   driver depute MODEL KEY=VALUE INPUT...
//   driver LIBONNXRUNTIME MODEL OUTPUT_NAME INPUT...
//
// An INPUT is four words: its name, "float32" or "int64", its sizes as 1x128, and a file of its
// bytes. The first output is written to "output.bin".
#include <depute/depute.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <sstream>
#include <string>
#include <vector>

struct Input {
  const char* name;
  bool is_float;
  std::vector<int64_t> sizes;
  std::string bytes;
};

[[noreturn]] void stop(const char* why) {
  std::fprintf(stderr, "%s\n", why);
  std::exit(1);
}

void run_twice(const std::function<void()>& run) { run(), getppid(), run(), getppid(); }

void save(const void* data, size_t floats) {
  std::ofstream("output.bin").write(static_cast<const char*>(data), floats * sizeof(float));
}

void on_depute(const char* path, std::string setting, std::vector<Input>& inputs) {
  const size_t equals = setting.find('=');
  setting[equals] = 0;
  const depute_option option = {"xnnpack", &setting[0], &setting[equals + 1]};
  const depute_load_options options = {sizeof(options), 1, &option, 1};
  depute_module* module;
  if (depute_load(path, &options, &module)) stop(depute_last_error());
  std::vector<depute_argument> arguments;
  for (Input& input : inputs) {
    depute_argument argument = {DEPUTE_TENSOR, input.is_float ? DEPUTE_FLOAT32 : DEPUTE_INT64};
    for (int64_t size : input.sizes) argument.sizes[argument.rank++] = size;
    argument.data = input.bytes.data();
    arguments.push_back(argument);
  }
  depute_argument output;
  run_twice([&] {
    output = {};
    if (depute_run(module, nullptr, arguments.data(), arguments.size(), &output, 1))
      stop(depute_last_error());
  });
  size_t floats = 1;
  for (int i = 0; i < output.rank; ++i) floats *= output.sizes[i];
  save(output.data, floats);
}

// ONNX Runtime's wheel has no header. Its C API is a table of functions whose order never changes.
enum Slot {
  kGetErrorMessage = 2,
  kCreateEnv = 3,
  kCreateSession = 7,
  kRun = 9,
  kCreateSessionOptions = 10,
  kSetIntraOpNumThreads = 24,
  kCreateTensorWithData = 49,
  kGetTensorMutableData = 51,
  kGetTensorShapeElementCount = 64,
  kGetTensorTypeAndShape = 65,
  kCreateCpuMemoryInfo = 69,
};

void on_onnxruntime(const char* library, const char* path, const char* output_name,
                    std::vector<Input>& inputs) {
  void* handle = dlopen(library, RTLD_NOW);
  if (!handle) stop(dlerror());
  using GetApi = void** (*)(uint32_t version);
  void** api = (*reinterpret_cast<GetApi* (*)()>(dlsym(handle, "OrtGetApiBase"))())(1);
  const auto call = [&](Slot slot, auto... arguments) {
    if (void* status = reinterpret_cast<void* (*)(decltype(arguments)...)>(api[slot])(arguments...))
      stop(reinterpret_cast<const char* (*)(void*)>(api[kGetErrorMessage])(status));
  };
  constexpr int kErrorsOnly = 3, kFloat = 1, kInt64 = 7;
  void *environment, *options, *session, *memory, *output, *shape, *data;
  call(kCreateEnv, kErrorsOnly, "driver", &environment);
  call(kCreateSessionOptions, &options);
  call(kSetIntraOpNumThreads, options, 1);
  call(kCreateSession, environment, path, options, &session);
  call(kCreateCpuMemoryInfo, 0, 0, &memory);
  std::vector<const char*> names;
  std::vector<void*> values;
  for (Input& input : inputs) {
    names.push_back(input.name);
    call(kCreateTensorWithData, memory, input.bytes.data(), input.bytes.size(), input.sizes.data(),
         input.sizes.size(), input.is_float ? kFloat : kInt64, &values.emplace_back());
  }
  run_twice([&] {
    output = nullptr;
    call(kRun, session, nullptr, names.data(), values.data(), values.size(), &output_name,
         size_t{1}, &output);
  });
  size_t floats;
  call(kGetTensorTypeAndShape, output, &shape);
  call(kGetTensorShapeElementCount, shape, &floats);
  call(kGetTensorMutableData, output, &data);
  save(data, floats);
}

int main(int count, char** words) {
  std::vector<Input> inputs;
  for (int i = 4; i < count; i += 4) {
    Input& input = inputs.emplace_back(Input{words[i], words[i + 1] == std::string("float32")});
    std::istringstream sizes(words[i + 2]);
    for (std::string size; std::getline(sizes, size, 'x');) input.sizes.push_back(std::stoll(size));
    std::ostringstream bytes;
    bytes << std::ifstream(words[i + 3]).rdbuf();
    input.bytes = bytes.str();
  }
  words[1] == std::string("depute") ? on_depute(words[2], words[3], inputs)
                                    : on_onnxruntime(words[1], words[2], words[3], inputs);
}
