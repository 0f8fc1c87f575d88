// XNNPACK's thread pool: the pthreadpool API, served by the host's threads.
#pragma once

#include <cstddef>

#include "depute/backend.h"

namespace depute::xnnpack {

// How the running step wants its loops run.
struct LoopHints {
  // Too little work to repay waking other threads.
  bool serial = false;
  // Subnormal numbers can slow a matrix product a hundredfold. Elsewhere they are kept.
  bool flush_subnormals = false;
  // Nonzero if the last dim of a tiled loop is the columns of a matrix product, and the weights of
  // only this many stay in cache. A multiple of the kernel's width.
  size_t column_block = 0;
};

}  // namespace depute::xnnpack

struct pthreadpool {
  const depute_host* host;
  depute::xnnpack::LoopHints hints;
};
