// Errors are thrown inside the plugin, and become a status where they reach the C ABI.
#pragma once

#include <string>

#include "depute/backend.h"

namespace depute::mediatek {

struct Failure {
  depute_status status;
  std::string message;
};

}  // namespace depute::mediatek
