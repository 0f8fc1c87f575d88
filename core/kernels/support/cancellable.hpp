#pragma once

#include "runtime/context.hpp"

namespace depute {

// `parallel_for` for long work, which is left undone once the run is cancelled. So what it writes
// must be plain data, never indices that the kernel goes on to use.
template <class Body>
void cancellable_for(Context& ctx, int64_t count, int64_t grain, const Body& body) {
  ctx.parallel_for(count, grain, [&](int64_t begin, int64_t end, size_t thread) {
    for (; begin < end && !ctx.cancelled; begin += grain) {
      body(begin, std::min(begin + grain, end), thread);
      if (thread == 0 && begin + grain < count) ctx.stopping();
    }
  });
}

}  // namespace depute
