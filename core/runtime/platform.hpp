// All that the executor needs from its surroundings.
#pragma once

#include "depute/backend.h"
#include "depute/crc32.hpp"
#include "runtime/status.hpp"

namespace depute {

// A board overrides `allocate`; the host layer adds threads, a clock and a log.
class Platform {
 public:
  // Zeroed memory aligned to 64 bytes, or null.
  virtual void* allocate(size_t size) = 0;
  virtual void release(void* /*memory*/) {}
  // Says that these bytes of the file will not be needed soon.
  virtual void discard(depute_bytes /*data*/) {}

// On bare metal a file is in the application's memory and nothing forks, and flash is scarce.
#ifndef DEPUTE_BARE_METAL
  // Whether these bytes are in a mapped file, where another process could change them.
  virtual bool is_mapped(depute_bytes /*data*/) const { return false; }
  // Fails if a mapped file has changed since it was loaded. `was_read` says that its bytes have
  // been in use since the last check.
  virtual Status check_files(bool /*was_read*/, Message& /*message*/) { return {}; }
  // zlib's CRC-32 of part of a file, continued from `before`.
  virtual uint32_t crc32(depute_bytes data, uint32_t before) {
    return depute::crc32(data.data, data.size, before);
  }
  // Records that this process uses a plugin that cannot survive a fork. Returns false if it was
  // forked from one that had used the plugin.
  virtual bool claim_plugin(const char* /*name*/) { return true; }
#else
  static bool is_mapped(depute_bytes) { return false; }
  static Status check_files(bool, Message&) { return {}; }
  static uint32_t crc32(depute_bytes data, uint32_t before) {
    return depute::crc32(data.data, data.size, before);
  }
  static bool claim_plugin(const char*) { return true; }
#endif

  virtual size_t threads() const { return 1; }
  virtual void parallel_for(size_t count, depute_task task, void* closure) {
    for (size_t index = 0; index < count; ++index) task(closure, index, 0);
  }

  virtual uint64_t now_ns() { return 0; }
  virtual void log(depute_log_level /*level*/, const char* /*message*/) {}
  // Says that much of some memory may never be touched.
  virtual void expect_sparse(void* /*memory*/, size_t /*size*/) {}
  virtual bool profiling() const { return false; }
  virtual void event(const depute_event& /*event*/) {}
  virtual bool watching() const { return false; }
  // An instruction's results have the handle -1, and come just before its event.
  virtual void value(int64_t /*handle*/, const depute_tensor& /*value*/) {}
  // Whether the user wants the run to stop. It is asked often.
  virtual bool interrupted() { return false; }

 protected:
  ~Platform() = default;
};

}  // namespace depute
