// Platform: everything that the executor needs from its environment, such as memory and threads.
#pragma once

#include "depute/backend.h"
#include "depute/crc32.hpp"
#include "runtime/status.hpp"

namespace depute {

// A bare-metal build leaves out the code for files, forks and very large programs, to save flash.
#ifdef DEPUTE_BARE_METAL
constexpr bool kBareMetal = true;
#else
constexpr bool kBareMetal = false;
#endif

// Only `allocate` is required. BoardPlatform and HostPlatform are the two implementations.
class Platform {
 public:
  // Returns zeroed memory aligned to 64 bytes, or null.
  virtual void* allocate(size_t size) = 0;
  virtual void release(void* /*memory*/) {}
  // Hints that these bytes of the model file will not be read again soon.
  virtual void discard(depute_bytes /*data*/) {}

// Bare metal has no mapped files and no forks, so there these functions are not virtual.
#ifndef DEPUTE_BARE_METAL
  // Whether these bytes are in a mapped file, where another process could change them.
  virtual bool is_mapped(depute_bytes /*data*/) const { return false; }
  // Fails if a mapped file has changed since it was loaded. `was_read` is true if the file's bytes
  // have been in use since the last check.
  virtual Status check_files(bool /*was_read*/, Message& /*message*/) { return {}; }
  // Returns zlib's CRC-32 of part of a file. `before` is the CRC of the preceding bytes.
  virtual uint32_t crc32(depute_bytes data, uint32_t before) {
    return depute::crc32(data.data, data.size, before);
  }
  // Records that this process uses a plugin that cannot survive a fork. Returns false if the
  // process was forked from a parent that had already used the plugin.
  virtual bool claim_plugin(const char* /*name*/) { return true; }
  // Creates and returns a plugin's folder for compiled models, or returns null.
  virtual const char* cache_folder(const char* /*plugin*/) { return nullptr; }
#else
  static bool is_mapped(depute_bytes) { return false; }
  static Status check_files(bool, Message&) { return {}; }
  static uint32_t crc32(depute_bytes data, uint32_t before) {
    return depute::crc32(data.data, data.size, before);
  }
  static bool claim_plugin(const char*) { return true; }
  static const char* cache_folder(const char*) { return nullptr; }
#endif

  virtual size_t threads() const { return 1; }
  virtual void parallel_for(size_t count, depute_task task, void* closure) {
    for (size_t index = 0; index < count; ++index) task(closure, index, 0);
  }

  virtual uint64_t now_ns() { return 0; }
  virtual void log(depute_log_level /*level*/, const char* /*message*/) {}
  // Hints that most of this memory may never be touched.
  virtual void expect_sparse(void* /*memory*/, size_t /*size*/) {}
  virtual bool profiling() const { return false; }
  virtual void event(const depute_event& /*event*/) {}
  virtual bool watching() const { return false; }
  // Receives intermediate tensors while `watching()` is true. For an instruction's results,
  // `handle` is -1, and they arrive just before the instruction's profiling event. For a tensor
  // from inside a partition, `handle` is the debug handle that the backend reports.
  virtual void value(int64_t /*handle*/, const depute_tensor& /*value*/) {}
  // Whether the user wants the run to stop. Called after every instruction, so it must be fast.
  virtual bool interrupted() { return false; }

 protected:
  ~Platform() = default;
};

}  // namespace depute
