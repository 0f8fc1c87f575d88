// The executor on an operating system. HostPlatform provides files, the heap, threads, a clock and
// a log, and HostModule is a loaded file with its platform and its lock.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/host/file_bytes.hpp"
#include "runtime/host/locks.hpp"

namespace depute {

class HostPlatform : public Platform {
 public:
  virtual ~HostPlatform() = default;

  FileBytes file, weights;
  size_t thread_count = 1;
  std::function<void(depute_log_level, const char*)> logger;
  std::function<uint64_t()> clock;
  std::function<void(const depute_event&)> listener;
  std::function<void(int64_t, const depute_tensor&)> watcher;
  // A callback that returns whether to stop the run. It is called at most ten times a second, so it
  // need not be fast.
  bool (*interrupter)() = nullptr;
  // The parent of the plugins' cache folders. "" disables caching, and nullopt selects the default.
  std::optional<std::string> cache_root;
  // `cancellations` counts the requests to cancel. `started_at` is that count at the time when the
  // current run was queued. The run must stop once the two differ.
  std::atomic<uint64_t> cancellations{0};
  std::optional<uint64_t> started_at;

  void* allocate(size_t size) override;
  void release(void* memory) override;
  void expect_sparse(void* memory, size_t size) override;
  void discard(depute_bytes data) override;
  bool is_mapped(depute_bytes data) const override { return mapping_of(data); }
  Status check_files(bool was_read, Message& message) override;
  uint32_t crc32(depute_bytes data, uint32_t before) override;
  bool claim_plugin(const char* name) override { return claim_for_this_process(name); }
  const char* cache_folder(const char* plugin) override;
  size_t threads() const override { return thread_count; }
  void parallel_for(size_t count, depute_task task, void* closure) override;
  uint64_t now_ns() override;
  void log(depute_log_level level, const char* message) override;
  bool profiling() const override { return static_cast<bool>(listener); }
  void event(const depute_event& event) override;
  bool watching() const override { return static_cast<bool>(watcher); }
  void value(int64_t handle, const depute_tensor& value) override {
    if (watcher) watcher(handle, value);
  }
  bool interrupted() override;

 private:
  MappedFile* mapping_of(depute_bytes data) const;

  int64_t next_check_ms_ = 0;
  std::set<std::string> cache_folders_;
};

struct HostModule {
  static constexpr size_t kMaxThreads = 1024;

  // Set `platform.file`, `limits` and `verify` first. A `threads` of 0 chooses the default.
  Status load(size_t threads, const std::vector<const depute_plugin*>& plugins,
              Span<const depute_option> options, Message& message);
  // Runs a queued method, unless it was cancelled while it waited. `started_at` is the value that
  // `platform.cancellations` had when it was queued. The caller must hold `mutex`.
  Status run_started(Method& method, Arguments inputs, Arguments outputs, uint64_t started_at);

  HostPlatform platform;
  Limits limits;
  Verify verify = Verify::kIfPresent;
  // Copies of the arguments of `load`, since a forked child may have to open the backends again.
  std::vector<const depute_plugin*> kept_plugins;
  std::vector<depute_option> kept_options;
  std::deque<std::string> kept_text;
  std::optional<Executor> executor;
  // Held from a run's start until its outputs are copied.
  RunMutex mutex;

 private:
  Status load_files();
  Status remember_checksum(bool of_weights);
};

// A minimal runtime with no model, for calling a plugin when none is loaded.
struct BareHost {
  explicit BareHost(Span<const depute_plugin* const> known = {})
      : plugins(ctx, program, known, {}) {}

  HostPlatform platform;
  Context ctx{platform};
  const Program program;
  Plugins plugins;
};

// The process's list of plugins. Registering a plugin replaces any earlier one of the same name.
Status register_plugin(const depute_plugin* plugin, Message& message);
std::vector<const depute_plugin*> registered_plugins();
// Loads a plugin's shared library, which is never unloaded, and checks its ABI.
Status open_plugin(const char* path, const depute_plugin*& plugin, Message& message);

}  // namespace depute
