// The process's one pool of threads, shared by kernels and backends.
#pragma once

#include "depute/backend.h"

namespace depute {

// Runs the tasks on up to `threads` threads, the caller's among them. While the pool serves another
// caller they all run on this one, so that modules running in parallel do not fight over cores.
void run_in_parallel(size_t threads, size_t count, depute_task task, void* closure);

}  // namespace depute
