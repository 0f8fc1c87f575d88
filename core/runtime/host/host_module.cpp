#include "runtime/host/host_module.hpp"

#ifdef __ANDROID__
#include <android/log.h>
#endif

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "depute/system.hpp"
#include "runtime/host/os.hpp"
#include "runtime/host/parallel_crc.hpp"
#include "runtime/host/thread_pool.hpp"
#include "runtime/host/trained_weights.hpp"

namespace depute {
namespace {

// Stored just before the memory that `allocate` returns.
struct Header {
  void* block;
  size_t size;
};

std::string default_cache_root() {
  if (const auto given = os::environment("DEPUTE_CACHE")) return *given;
  const std::string caches = os::user_cache_folder();
  return caches.empty() ? "" : caches + "/depute";
}

}  // namespace

// calloc leaves large blocks untouched, so memory that is planned but unused costs nothing.
void* HostPlatform::allocate(size_t size) {
  constexpr uintptr_t kAlignment = 64;
  if (size > SIZE_MAX / 2) return nullptr;
  void* block = std::calloc(1, size + kAlignment + sizeof(Header));
  if (!block) return nullptr;
  const uintptr_t start =
      (reinterpret_cast<uintptr_t>(block) + sizeof(Header) + kAlignment - 1) & ~(kAlignment - 1);
  reinterpret_cast<Header*>(start)[-1] = {block, size};
  os::use_huge_pages(reinterpret_cast<void*>(start), size, true);
  return reinterpret_cast<void*>(start);
}

// Turns huge pages off. With them, writing one token to a KV cache would commit the memory of the
// whole cache.
void HostPlatform::expect_sparse(void* memory, size_t size) {
  os::use_huge_pages(memory, size, false);
}

void HostPlatform::release(void* memory) {
  if (!memory) return;
  const Header header = static_cast<Header*>(memory)[-1];
  // Return a large block's pages to the system explicitly. Otherwise malloc would keep the pages of
  // scratch blocks that were replaced by larger ones.
  if (header.size >= 1 << 20) os::release_pages(memory, header.size);
  std::free(header.block);
}

MappedFile* HostPlatform::mapping_of(depute_bytes data) const {
  for (MappedFile* mapped : {file.mapped(), weights.mapped()}) {
    if (mapped && mapped->holds(data)) return mapped;
  }
  return nullptr;
}

void HostPlatform::discard(depute_bytes data) {
  if (const MappedFile* mapped = mapping_of(data)) mapped->discard(data);
}

Status HostPlatform::check_files(bool was_read, Message& message) {
  for (const FileBytes* source : {&file, &weights}) {
    if (!source->mapped() || source->mapped()->is_intact(thread_count, was_read)) continue;
    const char* name = source->path().empty() ? "the file" : source->path().c_str();
    return message.fail(
        DEPUTE_IO_FAILED,
        {name,
         " has been overwritten or truncated since it was opened, or can no longer be "
         "read. Load it again. To update a file that is in use, write a new one and "
         "rename it over the old"});
  }
  return {};
}

uint32_t HostPlatform::crc32(depute_bytes data, uint32_t before) {
  MappedFile* mapped = mapping_of(data);
  return mapped ? mapped->crc32(thread_count, data, before)
                : parallel_crc32(thread_count, data, before);
}

const char* HostPlatform::cache_folder(const char* plugin) {
  const std::string root = cache_root ? *cache_root : default_cache_root();
  if (root.empty()) return nullptr;
  const std::string folder = root + "/" + plugin;
  std::error_code error;
  std::filesystem::create_directories(os::path_of(root), error);
  // A compiled model holds its weights, so other users may not read the folder.
  os::make_private_folder(folder);
  if (!std::filesystem::is_directory(os::path_of(folder), error)) return nullptr;
  return cache_folders_.insert(folder).first->c_str();
}

void HostPlatform::parallel_for(size_t count, depute_task task, void* closure) {
  run_in_parallel(thread_count, count, task, closure);
}

uint64_t HostPlatform::now_ns() {
  if (clock) return clock();
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void HostPlatform::log(depute_log_level level, const char* message) {
  if (logger) return logger(level, message);
#ifdef __ANDROID__
  // Android discards an app's stderr. Its priorities are in the same order as our levels.
  const int priority = ANDROID_LOG_INFO + (level - DEPUTE_LOG_INFO);
  if (level >= DEPUTE_LOG_INFO) __android_log_write(priority, "depute", message);
#endif
  if (level >= DEPUTE_LOG_WARNING) std::fprintf(stderr, "depute: %s\n", message);
}

void HostPlatform::event(const depute_event& event) {
  if (listener) listener(event);
}

bool HostPlatform::interrupted() {
  if (started_at && *started_at != cancellations) return true;
  if (!interrupter) return false;
  const int64_t now_ms = os::coarse_clock_ms();
  if (now_ms < next_check_ms_) return false;
  next_check_ms_ = now_ms + 100;
  return interrupter();
}

// Records a mapped file's checksum. If the file's timestamps change later, the checksum shows
// whether it was written to, or only touched or renamed.
Status HostModule::remember_checksum(bool of_weights) {
  MappedFile* mapped = (of_weights ? platform.weights : platform.file).mapped();
  if (!mapped) return {};
  Context& ctx = executor->context();
  Checksum checksum;
  DEPUTE_TRY(executor->program().checksum(ctx, of_weights, checksum));
  if (!checksum.after.data) {
    if (verify == Verify::kNever) return {};
    const depute_bytes all = mapped->bytes();
    checksum = {all, {all.data, 0}, platform.crc32(all, 0)};
    // Drop this CRC if the file has changed meanwhile, since it must describe the loaded bytes.
    if (!mapped->is_intact(platform.thread_count, true)) return {};
  }
  mapped->expect(checksum);
  return {};
}

Status HostModule::load_files() {
  Status status = executor->load(platform.file.bytes(), platform.weights.bytes(), verify);
  if (status.ok()) status = adopt_trained_weights(*executor, platform.weights.bytes());
  if (status.ok()) status = remember_checksum(false);
  if (status.ok()) status = remember_checksum(true);
  // A changed file takes precedence over any other error, since it is the likely cause.
  DEPUTE_TRY(platform.check_files(true, executor->context().message()));
  return status;
}

Status HostModule::load(size_t threads, const std::vector<const depute_plugin*>& plugins,
                        Span<const depute_option> options, Message& message) {
  platform.thread_count = threads ? std::min(threads, kMaxThreads) : os::default_threads();
  kept_plugins = plugins;
  const auto keep = [&](const char* text) {
    return kept_text.emplace_back(text ? text : "").c_str();
  };
  for (const depute_option& option : options) {
    kept_options.push_back({keep(option.backend), keep(option.key), keep(option.value)});
  }
  executor.emplace(platform, Span<const depute_plugin* const>(kept_plugins.data(), plugins.size()),
                   Span<const depute_option>(kept_options.data(), options.size()));
  Context& ctx = executor->context();
  ctx.limits = limits;
  std::random_device entropy;
  ctx.seed(uint64_t{entropy()} << 32 | entropy());
  Status status = threads > kMaxThreads
                      ? ctx.invalid("got ", threads, " threads; the most is ", kMaxThreads)
                      : load_files();
  message = ctx.message();
  if (!status.ok()) return status;
  mutex.watch_forks(*executor);
  for (size_t i = 0; i < executor->skipped().size(); ++i) {
    const std::string line = "skipped alternative " + std::to_string(i) + ": ";
    platform.log(DEPUTE_LOG_INFO, (line + executor->skipped()[i]).c_str());
  }
  return {};
}

Status HostModule::run_started(Method& method, Arguments inputs, Arguments outputs,
                               uint64_t started_at) {
  if (started_at != platform.cancellations) {
    return executor->context().fail(DEPUTE_CANCELLED, {method.name(), ": the run was cancelled"});
  }
  platform.started_at = started_at;
  const Status status = executor->run(method, inputs, outputs);
  platform.started_at.reset();
  return status;
}

}  // namespace depute
