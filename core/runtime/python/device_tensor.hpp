// A tensor in a device buffer, which depute.runtime.device wraps.
#pragma once

#include <memory>

#include "depute/depute.h"

namespace depute {

struct DeviceTensor {
  // The dtype, the current sizes, and the buffer as the data.
  depute_argument argument{};
  std::unique_ptr<depute_buffer, void (*)(depute_buffer*)> buffer{nullptr, depute_buffer_free};
};

}  // namespace depute
