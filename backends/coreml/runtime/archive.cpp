#include "archive.hpp"

#include "depute/backend.hpp"
#include "json.hpp"

namespace depute::coreml {
namespace {

constexpr size_t kLargestIndex = 1 << 16, kLongestPath = 255;
constexpr uint64_t kFileNode = 0;

bool is_plain_name(const std::string& name) {
  constexpr std::string_view kForbidden("/\\:\0", 4);
  return name != "" && name != "." && name != ".." && name.find_first_of(kForbidden) == name.npos;
}

}  // namespace

Files unpack(std::string_view blob) {
  const std::string reversed(blob.rbegin(), blob.rbegin() + std::min(blob.size(), kLargestIndex));
  std::string_view rest = reversed;
  const Json index = Json::take(rest);
  blob.remove_suffix(reversed.size() - rest.size());

  const std::vector<Json>& nodes = index["nodes"].items();
  std::vector<bool> visited(nodes.size());
  std::vector<std::pair<uint64_t, std::string>> pending = {{nodes.size() - 1, ""}};
  Files files;
  // Limit the files' total size to the blob's. Otherwise a small blob with overlapping files could
  // fill the disk.
  uint64_t unclaimed = blob.size();
  while (!pending.empty()) {
    const auto [number, path] = std::move(pending.back());
    pending.pop_back();
    check_blob(number < nodes.size() && !visited[number], "its index is not a tree");
    check_blob(path.size() <= kLongestPath, "a path is too long");
    visited[number] = true;
    const Json& node = nodes[number];
    if (node["kind"].unsigned_integer() == kFileNode) {
      const uint64_t start = node["dataRegion"]["offset"].unsigned_integer();
      const uint64_t size = node["dataRegion"]["size"].unsigned_integer();
      check_blob(size <= unclaimed && start <= blob.size() - size, "a file lies outside it");
      unclaimed -= size;
      files[path] = blob.substr(start, size);
      continue;
    }
    const Json& children = node["children"];
    for (size_t i = 0; i < children.keys().size(); ++i) {
      const std::string& name = children.keys()[i];
      check_blob(is_plain_name(name), "its index has a name that is not a plain file name");
      pending.emplace_back(children.items()[i].unsigned_integer(),
                           path.empty() ? name : path + "/" + name);
    }
  }
  return files;
}

}  // namespace depute::coreml
