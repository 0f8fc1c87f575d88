// All that the executor needs from its surroundings.
#pragma once

#include "depute/backend.h"

namespace depute {

// A board overrides `allocate`; the host layer adds threads, a clock and a log.
class Platform {
 public:
  // Zeroed memory aligned to 64 bytes, or null.
  virtual void* allocate(size_t size) = 0;
  virtual void release(void* /*memory*/) {}
  // Says that these bytes of the file will not be needed soon.
  virtual void discard(depute_bytes /*data*/) {}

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
