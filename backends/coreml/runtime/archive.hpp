// Unpacks the tree of files that is stored in a blob. depute_coreml/archive.py describes the
// layout.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace depute::coreml {

// Maps paths, with "/" between their parts, to contents, which point into the blob.
using Files = std::map<std::string, std::string_view>;

// No path that this returns can escape the folder that it is joined to.
Files unpack(std::string_view blob);

}  // namespace depute::coreml
