#include "runtime/cli/nearby_plugins.hpp"

#include <set>
#include <sstream>

#include "depute/depute.h"
#include "depute/system.hpp"
#include "runtime/cli/process.hpp"

namespace depute {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

// Lists the folders' entries whose names have this prefix and suffix, sorted within each folder.
Paths entries(const Paths& folders, const std::string& start, const std::string& end = "") {
  Paths found;
  for (const fs::path& folder : folders) {
    std::error_code unreadable;
    const std::set<fs::path> sorted(fs::directory_iterator(folder, unreadable), {});
    for (const fs::path& path : sorted) {
      const std::string name = os::utf8_of(path.filename());
      if (name.size() < start.size() + end.size() || name.rfind(start, 0) != 0) continue;
      if (name.substr(name.size() - end.size()) == end) found.push_back(path);
    }
  }
  return found;
}

Paths folders_of_installed_plugins() {
  const fs::path prefix = program_path().parent_path().parent_path();
  if (prefix.empty()) return {};
  Paths packages = entries(entries({prefix / "lib"}, "python3"), "", "-packages");
  packages.push_back(prefix / "Lib" / "site-packages");
  Paths folders;
  for (const fs::path& package : entries(packages, "depute_")) {
    folders.insert(folders.end(), {package, package / "lib"});
  }
  return folders;
}

}  // namespace

std::string load_nearby_plugins() {
  Paths folders = folders_of_installed_plugins();
  std::istringstream list(os::environment("DEPUTE_PLUGIN_PATH").value_or(""));
  for (std::string folder; std::getline(list, folder, kPathSeparator);) {
    if (!folder.empty()) folders.push_back(os::path_of(folder));
  }
  std::string failures;
  for (const fs::path& path : entries(folders, "libdepute_", ".so")) {
    if (depute_load_plugin(os::utf8_of(path).c_str()) == DEPUTE_OK) continue;
    failures.append("\n").append(depute_last_error());
  }
  return failures;
}

}  // namespace depute
