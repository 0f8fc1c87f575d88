// Loads ONNX Runtime and its QNN execution provider at run time, and calls their C API.
#include "ort.hpp"

#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "convert.hpp"
#include "depute/system.hpp"

namespace depute::qualcomm {
namespace {

namespace fs = std::filesystem;

// ONNX Runtime's wheels have no headers. Its OrtApi is an append-only table of functions, so each
// function is declared here by its index in that table, with void for the opaque types.
constexpr uint32_t kApiVersion = 24;
template <class Signature>
struct Function {
  size_t index;
};
using Text = const char*;
constexpr Function<Text(void*)> kGetErrorMessage{2};
constexpr Function<void*(int, Text, void**)> kCreateEnv{3};
constexpr Function<void*(void*, const void*, size_t, void*, void**)> kCreateSessionFromArray{8};
constexpr Function<void*(void*, void*, Text*, void**, size_t, Text*, size_t, void**)> kRun{9};
constexpr Function<void*(void**)> kCreateSessionOptions{10};
constexpr Function<void*(void*, int)> kSetSessionGraphOptimizationLevel{23};
constexpr Function<void*(void*, int)> kSetIntraOpNumThreads{24};
constexpr Function<void*(void*, void*, size_t, const int64_t*, size_t, int, void**)>
    kCreateTensorWithDataAsOrtValue{49};
constexpr Function<void*(int, int, void**)> kCreateCpuMemoryInfo{69};
constexpr Function<void(void*)> kReleaseStatus{93}, kReleaseSession{95}, kReleaseValue{96},
    kReleaseSessionOptions{100};
constexpr Function<void*(void*, Text, Text)> kAddSessionConfigEntry{130};
constexpr Function<void*(void*, Text, Text)> kRegisterExecutionProviderLibrary{301};
constexpr Function<void*(void*, void* const**, size_t*)> kGetEpDevices{303};
constexpr Function<void*(void*, void*, void* const*, size_t, Text*, Text*, size_t)>
    kSessionOptionsAppendExecutionProvider_V2{304};
constexpr Function<int(void*)> kHardwareDevice_Type{307};
constexpr Function<Text(void*)> kEpDevice_EpName{312};
constexpr Function<void*(void*)> kEpDevice_Device{316};

constexpr Text kProvider = "QNNExecutionProvider";
constexpr int kNpu = 2, kLogErrors = 3;

#ifdef __ANDROID__
constexpr Text kHowToInstall =
    "Add com.qualcomm.qti:onnxruntime-android-qnn and its libraries to the app";
#else
constexpr Text kHowToInstall =
    "Install onnxruntime-qnn, or name the libraries' folders in DEPUTE_QNN_PATH";
#endif

// The folders in DEPUTE_QNN_PATH, or else this plugin's folder and the Python packages beside it.
std::vector<fs::path> library_folders() {
  std::vector<fs::path> folders;
  if (Text named = std::getenv("DEPUTE_QNN_PATH")) {
    std::istringstream list(named);
    for (std::string folder; std::getline(list, folder, ':');) folders.push_back(folder);
  } else if (const fs::path self = os::file_that_holds(reinterpret_cast<void*>(&require_htp));
             !self.empty()) {
    const fs::path plugin_folder = fs::absolute(self).parent_path();
    folders = {plugin_folder, plugin_folder / "../onnxruntime/capi",
               plugin_folder / "../onnxruntime_qnn"};
  }
  return folders;
}

// Finds a file whose name starts with `name`, or else returns `name` for the system's loader.
std::string find_library(const std::string& name) {
  for (const fs::path& folder : library_folders()) {
    std::error_code missing;
    for (const auto& file : fs::directory_iterator(folder, missing)) {
      if (file.path().filename().string().rfind(name, 0) == 0) return fs::canonical(file.path());
    }
  }
  return name;
}

os::Library open_library(const std::string& path) {
  const os::Library library(path);
  if (!library.is_loaded()) fail(DEPUTE_UNAVAILABLE, library.error(), ". ", kHowToInstall);
  return library;
}

// Fails early without an HTP (Qualcomm's NPU), so that such phones never load ONNX Runtime.
void require_driver() {
  if (!kEmulated) {
    const os::Library driver("libcdsprpc.so");
    if (!driver.is_loaded()) {
      fail(DEPUTE_UNAVAILABLE, "this machine has no HTP (", driver.error(),
           "), and its emulator runs only on x86-64 Linux");
    }
  }
  // Android's loader can map a library inside an APK, but the HTP's loader cannot.
  const std::vector<fs::path> folders = library_folders();
  if (!folders.empty() && folders[0].native().find(".apk!/") != std::string::npos) {
    fail(DEPUTE_UNAVAILABLE,
         "the HTP needs its Skel library as a file, but the app's libraries are inside ",
         folders[0].native(), ". Set jniLibs.useLegacyPackaging = true in the app's build");
  }
}

class Ort {
 public:
  Ort() : htp(find_library("libQnnHtp.so")) {
    require_driver();
    // By default, ONNX Runtime sends telemetry to Microsoft.
    setenv("ORT_DISABLE_TELEMETRY", "1", /*overwrite=*/0);
    struct Base {
      void* const* (*get_api)(uint32_t);
    };
    void* entry = open_library(find_library("libonnxruntime.so")).find("OrtGetApiBase");
    table_ = entry ? reinterpret_cast<const Base* (*)()>(entry)()->get_api(kApiVersion) : nullptr;
    if (!table_) fail(DEPUTE_UNAVAILABLE, "ONNX Runtime 1.", kApiVersion, " or later is needed");
    const std::string provider = find_library("libonnxruntime_providers_qnn.so");
    void* factories = open_library(provider).find("CreateEpFactories");
    if (!factories) fail(DEPUTE_UNAVAILABLE, provider, " is not that of onnxruntime-qnn 2");
    // ONNX Runtime resolves a bare file name against its own folder, so give it the full path.
    const fs::path loaded = os::file_that_holds(factories);
    call(kCreateEnv, kLogErrors, "depute", &env);
    if (!find_device()) call(kRegisterExecutionProviderLibrary, env, kProvider, loaded.c_str());
    if (!find_device()) fail(DEPUTE_UNAVAILABLE, "ONNX Runtime finds no HTP on this machine");
    call(kCreateCpuMemoryInfo, 0, 0, &memory);
  }

  template <class Signature>
  Signature* operator[](Function<Signature> function) const {
    return reinterpret_cast<Signature*>(table_[function.index]);
  }

  template <class Signature, class... Arguments>
  void call(Function<Signature> function, Arguments... arguments) const {
    const Owned status((*this)[function](arguments...), (*this)[kReleaseStatus]);
    if (status) fail(DEPUTE_BACKEND_FAILED, (*this)[kGetErrorMessage](status.get()));
  }

  // Calls a function whose last argument receives a new object, and returns that object.
  template <class Signature, class... Arguments>
  Owned make(Function<void(void*)> release, Function<Signature> create, Arguments... given) const {
    void* created = nullptr;
    call(create, given..., &created);
    return Owned(created, (*this)[release]);
  }

  const std::string htp;
  void *env = nullptr, *device = nullptr, *memory = nullptr;

 private:
  bool find_device() {
    void* const* all;
    size_t count;
    call(kGetEpDevices, env, &all, &count);
    for (size_t i = 0; i < count; ++i) {
      if (std::string_view((*this)[kEpDevice_EpName](all[i])) != kProvider) continue;
      const int type = (*this)[kHardwareDevice_Type]((*this)[kEpDevice_Device](all[i]));
      if (!device || type == kNpu) device = all[i];
    }
    return device;
  }

  void* const* table_;
};

// The instance is never freed, because a loaded model may outlive static objects.
const Ort& ort() {
  static const Ort* loaded = new Ort;
  return *loaded;
}

Owned create_session(std::string_view model, Settings settings) {
  const Owned options = ort().make(kReleaseSessionOptions, kCreateSessionOptions);
  ort().call(kSetIntraOpNumThreads, options.get(), 1);
  ort().call(kSetSessionGraphOptimizationLevel, options.get(), 0);
  ort().call(kAddSessionConfigEntry, options.get(), "session.disable_cpu_ep_fallback", "1");
  settings["backend_path"] = ort().htp;
  settings["offload_graph_io_quantization"] = "0";
  std::vector<Text> keys, values;
  for (const auto& [key, value] : settings) {
    keys.push_back(key.c_str()), values.push_back(value.c_str());
  }
  ort().call(kSessionOptionsAppendExecutionProvider_V2, options.get(), ort().env, &ort().device, 1,
             keys.data(), values.data(), keys.size());
  return ort().make(kReleaseSession, kCreateSessionFromArray, ort().env, model.data(), model.size(),
                    options.get());
}

}  // namespace

void require_htp() { ort(); }

Graph::Graph(std::string_view model, Settings settings)
    : session_(create_session(model, std::move(settings))) {}

void Graph::run(const Blob& blob, const std::vector<void*>& data) {
  std::vector<Owned> owned;
  std::vector<void*> values;
  std::vector<Text> names;
  for (const auto* ports : {&blob.inputs, &blob.outputs}) {
    for (const Port& port : *ports) {
      owned.push_back(ort().make(kReleaseValue, kCreateTensorWithDataAsOrtValue, ort().memory,
                                 data[owned.size()], port.count * item_size(port.dtype),
                                 port.shape.data(), port.shape.size(), port.dtype));
      values.push_back(owned.back().get());
      names.push_back(port.name.c_str());
    }
  }
  const size_t inputs = blob.inputs.size();
  ort().call(kRun, session_.get(), nullptr, names.data(), values.data(), inputs,
             names.data() + inputs, blob.outputs.size(), values.data() + inputs);
}

}  // namespace depute::qualcomm
