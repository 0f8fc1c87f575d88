// Finds the plugins that depute-run loads without being asked.
#pragma once

#include <string>

namespace depute {

// Loads the plugins in DEPUTE_PLUGIN_PATH and in the Python environment of this executable. Returns
// their load errors, which are shown only if the file then lacks a backend.
std::string load_nearby_plugins();

}  // namespace depute
