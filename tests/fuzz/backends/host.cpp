// Drives a plugin through backend.h, with all the freedom that a file has there.
#include <list>
#include <memory>
#include <optional>

#include "case.hpp"
#include "depute/crc32.hpp"
#include "fenced.hpp"

DEPUTE_API const depute_plugin* depute_plugin_entry(void);

namespace {

// The limit on memory. It is small so that runs are short.
constexpr size_t kMostBytes = 8 << 20;

bool plugin_is(std::string_view name) { return depute_plugin_entry()->name == name; }

// All backends may read past the end, but only one means to.
size_t overread() { return plugin_is("xnnpack") ? DEPUTE_OVERREAD : 0; }

// A forger would put the checksum right.
void seal(std::string& blob) {
  const auto write = [&](size_t at, size_t from, size_t to) {
    const uint32_t sum = depute::crc32(&blob[from], to - from);
    std::memcpy(&blob[at], &sum, 4);
  };
  const size_t size = blob.size();
  if (size < 16) return;
  if (plugin_is("vulkan") || plugin_is("mps")) write(size - 4, 0, size - 4);
  if (plugin_is("qualcomm")) write(8, 12, size);
  if (plugin_is("mediatek")) write(12, 16, size);
}

size_t item_bytes(depute_dtype dtype) {
  constexpr size_t kBytes[28] = {1, 1, 2, 4, 8, 2, 4, 8, 0, 8, 0, 1, 0, 0, 0, 2};
  return dtype == DEPUTE_UINT16 ? 2 : uint32_t(dtype) < std::size(kBytes) ? kBytes[dtype] : 0;
}

// Over kMostBytes if it is too large.
size_t bytes_of(const Form& form) {
  size_t bytes = item_bytes(form.dtype);
  for (const uint64_t size : form.sizes) {
    if (size > INT32_MAX) return kMostBytes + 1;
    bytes = std::min<uint64_t>(bytes * size, kMostBytes + 1);
  }
  return bytes;
}

struct Argument : depute_tensor {
  explicit Argument(const Form& given) : form(given) {
    static_cast<depute_tensor&>(*this) = {nullptr, form.sizes.data(), int32_t(form.sizes.size()),
                                          form.dtype};
    value.kind = item_bytes(dtype) ? DEPUTE_TENSOR : DEPUTE_INT;
    value.as.integer = form.sizes.empty() ? 0 : int32_t(form.sizes[0]);
    if (value.kind == DEPUTE_TENSOR) value.as.tensor = this;
  }

  // It gets exactly what its sizes need.
  bool place() {
    if (bytes_of(form) > kMostBytes) return false;
    data =
        memory.emplace(bytes_of(form), std::max<size_t>(item_bytes(dtype), 1), overread()).data();
    return true;
  }

  Form form;
  depute_value value = {};
  std::optional<Fenced> memory;
};

void fill(const Argument& input, bool wild) {
  const size_t item = item_bytes(input.dtype), size = input.memory->size();
  char* data = input.memory->data();
  for (size_t i = 0; i < std::min<size_t>(size, 256); ++i) {
    // A float's sign and exponent are in its last byte, and a small integer in its first.
    const bool real = input.dtype == DEPUTE_FLOAT32 || input.dtype == DEPUTE_FLOAT16;
    const char tame = real ? (i % item + 1 == item ? 0x3E : i) : i % item == 0 && i % 3 == 0;
    data[i] = wild && input.dtype != DEPUTE_BOOL ? i * i * 37 / 8 : tame;
  }
  for (size_t done = 256; done < size; done *= 2)
    std::memcpy(data + done, data, std::min(done, size - done));
}

struct Host : depute_host {
  using Self = const depute_host*;
  static Host& of(Self host) { return *const_cast<Host*>(static_cast<const Host*>(host)); }

  explicit Host(const Case& given) : depute_host{}, call(given) {
    struct_size = sizeof(depute_host), abi_major = DEPUTE_ABI_MAJOR, abi_minor = DEPUTE_ABI_MINOR;
    threads = 1 + (call.settings.flags / Settings::kTwoThreads & 3);
    fail = [](Self host, depute_status status, const char* message) {
      if (std::getenv("DEPUTE_FUZZ_VERBOSE")) std::fprintf(stderr, "%s\n", message);
      of(host).explained = std::strlen(message) > 0;
      return status;
    };
    log = [](Self, depute_log_level, const char*) {};
    allocate = [](Self host, size_t size) { return of(host).lend(size); };
    release = [](Self host, void* memory) { of(host).take_back(memory); };
    scratch = [](Self host, size_t size) {
      return of(host).scratches.emplace_back(of(host).lend(size));
    };
    parallel_for = [](Self host, size_t count, depute_task task, void* closure) {
      for (size_t i = 0; i < count; ++i) task(closure, i, (i + 1) % host->threads);
    };
    named_data = [](Self host, const char* key, depute_bytes* found) {
      return of(host).find(key, *found) ? DEPUTE_OK
                                        : host->fail(host, DEPUTE_INVALID_FILE, "no data");
    };
    discard = [](Self, depute_bytes) {};
    cache_folder = [](Self, const char*) -> const char* { return nullptr; };
    resize = [](Self host, depute_tensor* tensor, const int64_t* sizes, int32_t rank) {
      auto& output = *static_cast<Argument*>(tensor);
      const bool fits =
          rank == output.rank && bytes_of({output.dtype, {sizes, sizes + rank}}) <= kMostBytes;
      if (!fits) return host->fail(host, DEPUTE_INVALID_ARGUMENT, "an output does not fit");
      std::copy_n(sizes, rank, output.form.sizes.begin());
      return output.place(), depute_status(DEPUTE_OK);
    };
    profiling = watching = [](Self host) -> int {
      return of(host).call.settings.flags & Settings::kProfiles;
    };
    now_ns = [](Self) { return uint64_t{0}; };
    event = [](Self, const depute_event* event) {
      expect(std::strlen(event->name), "gave an event no name");
    };
    cancelled = [](Self) { return 0; };
    value = [](Self, int64_t, const depute_tensor* shown) {
      const size_t size = bytes_of({shown->dtype, {shown->sizes, shown->sizes + shown->rank}});
      expect(!__asan_region_is_poisoned(shown->data, size), "showed a value that is not there");
    };
  }

  ~Host() {
    expect(lent.empty(), "kept memory after it was closed");
    for (const auto& [original, copy] : constants) {
      expect(!std::memcmp(original.data(), copy.data(), copy.size()), "wrote to the file");
    }
  }

  void* lend(size_t size) {
    if (size > kMostBytes - lent_bytes) return nullptr;
    lent_bytes += size;
    auto block = std::make_unique<Fenced>(size, 64, 0);
    void* data = block->data();
    return lent[data] = std::move(block), data;
  }

  void take_back(void* memory) {
    if (!memory) return;
    expect(lent.count(memory), "released memory that it did not have");
    lent_bytes -= lent[memory]->size();
    lent.erase(memory);
  }

  depute_bytes constant(const std::string& bytes) {
    const Fenced& copy = constants.try_emplace(bytes, bytes.size(), 64, overread()).first->second;
    return {std::memcpy(copy.data(), bytes.data(), bytes.size()), bytes.size()};
  }

  bool find(const char* key, depute_bytes& found) {
    const auto entry = call.named.find(key);
    if (entry == call.named.end() || entry->second.size > kMostBytes) return false;
    std::string bytes = entry->second.pattern;
    while (!bytes.empty() && bytes.size() < entry->second.size) bytes += bytes;
    bytes.resize(entry->second.size);
    return found = constant(bytes), true;
  }

  // Ends a call into the backend.
  bool succeeded(depute_status status) {
    expect(status == DEPUTE_OK || explained, "failed with no message");
    for (void* memory : scratches) take_back(memory);
    scratches.clear(), explained = false;
    return status == DEPUTE_OK;
  }

  const Case& call;
  std::map<void*, std::unique_ptr<Fenced>> lent;
  std::vector<void*> scratches;
  std::map<std::string, Fenced> constants;
  size_t lent_bytes = 0;
  bool explained = false;
};

struct Arguments {
  explicit Arguments(const std::vector<Form>& forms) {
    for (const Form& form : forms) values.push_back(&all.emplace_back(form).value);
  }
  std::list<Argument> all;
  std::vector<depute_value*> values;
};

bool run(Host& host, const depute_backend& backend, void* handle, const std::vector<Form>& forms,
         size_t outputs) {
  Arguments arguments(forms);
  const size_t inputs = forms.size() - outputs;
  std::vector<std::string> before;
  for (Argument& argument : arguments.all) {
    if (!argument.place()) return false;
    if (before.size() == inputs) continue;
    fill(argument, host.call.settings.flags & Settings::kWildInputs);
    before.emplace_back(argument.memory->data(), argument.memory->size());
  }
  depute_value* const* values = arguments.values.data();
  const depute_execute_args args = {sizeof(args), &host, values, inputs, values + inputs, outputs};
  const bool ran = host.succeeded(backend.execute(handle, &args));
  auto input = arguments.all.begin();
  for (const std::string& bytes : before) {
    expect(!std::memcmp(bytes.data(), input++->data, bytes.size()), "wrote to an input");
  }
  return ran;
}

std::vector<Form> in_second_run(const Case& call) {
  const Settings& s = call.settings;
  std::vector<Form> forms = call.forms;
  for (size_t i = 0; i + s.output_count < forms.size(); ++i) {
    std::replace(forms[i].sizes.begin(), forms[i].sizes.end(), s.old_size, s.new_size);
  }
  if (s.moved - 1 < forms.size()) {
    forms[s.moved - 1] = s.source < forms.size() ? forms[s.source] : Form{-1, {1}};
  }
  return forms;
}

Outcome load_and_run(Host& host, const depute_backend& backend, void* session) {
  const Case& call = host.call;
  const uint32_t flags = call.settings.flags;
  std::vector<Form> planned = call.forms;
  for (size_t i = 1; flags & Settings::kRoomy && i <= call.settings.output_count; ++i) {
    if (auto& sizes = planned.end()[-i].sizes; !sizes.empty()) sizes[0] = 1 << 16;
  }
  const Arguments arguments(planned);
  size_t outputs =
      flags & Settings::kHidesOutputCount ? DEPUTE_UNKNOWN_COUNT : call.settings.output_count;
  const depute_spec chip = {"platform-config", {"mt6991", 6}};
  const depute_init_args args = {sizeof(args),   &host,   session,   host.constant(call.blob),
                                 &chip,          1,       "forward", arguments.values.data(),
                                 planned.size(), &outputs};
  void* handle = nullptr;
  if (!host.succeeded(backend.init(&args, &handle))) return Outcome::kRefused;
  bool ran = false;
  if (outputs <= planned.size()) {
    ran = run(host, backend, handle, call.forms, outputs);
    run(host, backend, handle, in_second_run(call), outputs);
    if (backend.reset) host.succeeded(backend.reset(handle, &host));
  }
  backend.destroy(handle);
  return ran ? Outcome::kRan : Outcome::kFailed;
}

void* open(Host& host, const depute_backend& backend) {
  const depute_open_args args = {sizeof(args), &host, backend.user_data, nullptr, 0};
  void* session = backend.user_data;
  expect(!backend.open || host.succeeded(backend.open(&args, &session)), "does not open");
  return session;
}

}  // namespace

Outcome try_case(const uint8_t* data, size_t size) {
  const depute_plugin& plugin = *depute_plugin_entry();
  // A session that is never closed keeps the device open, which would otherwise take all the time.
  [[maybe_unused]] static void* volatile lasting =
      open(*new Host(*new Case{}), *plugin.backends[0]);
  Case call;
  const auto is_too_large = [](const Form& form) { return bytes_of(form) > kMostBytes; };
  if (!call.read(data, size) || std::any_of(call.forms.begin(), call.forms.end(), is_too_large)) {
    return Outcome::kMalformed;
  }
  seal(call.blob);
  const depute_backend& backend = *plugin.backends[call.settings.backend % plugin.backend_count];
  Host host(call);
  void* session = open(host, backend);
  const Outcome outcome = load_and_run(host, backend, session);
  if (backend.close) backend.close(session);
  return outcome;
}
