// Errors are exceptions inside the plugin, and become a status in plugin.cpp.
#pragma once

#include "depute/detail/failure.hpp"

namespace depute::qualcomm {

using failures::fail;
using failures::Failure;

}  // namespace depute::qualcomm
