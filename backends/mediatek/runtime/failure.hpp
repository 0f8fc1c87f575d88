// Errors are thrown inside the plugin, and become a status where they reach the C ABI.
#pragma once

#include "depute/detail/failure.hpp"

namespace depute::mediatek {

using failures::Failure;

}  // namespace depute::mediatek
