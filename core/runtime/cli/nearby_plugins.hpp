// Finds the plugins that depute-run loads without being asked.
#pragma once

#include <string>

namespace depute {

// Loads the plugins in DEPUTE_PLUGIN_PATH and in the Python environment of this executable. Returns
// their load errors. The caller shows those only if the model needs a backend that is unavailable.
std::string load_nearby_plugins();

}  // namespace depute
