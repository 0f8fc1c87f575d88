// The process's single thread pool, which kernels and backends share.
#pragma once

#include "depute/backend.h"

namespace depute {

// Runs `count` tasks on up to `threads` threads, including the caller's. If the pool is busy with
// another caller, all tasks run on the calling thread, so that modules do not fight over cores.
void run_in_parallel(size_t threads, size_t count, depute_task task, void* closure);

}  // namespace depute
