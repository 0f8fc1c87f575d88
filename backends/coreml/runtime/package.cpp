#include "package.hpp"

#include <cerrno>
#include <cstring>
#include <fstream>

#include "json.hpp"
#include "objc.hpp"

namespace depute::coreml {
namespace {

constexpr char kMetadata[] = "metadata.json", kStateList[] = "depute/state.json";
constexpr std::string_view kPackageFolder = "model.mlpackage/", kOurIdentifier = "depute_";
constexpr uint32_t kStateVersion = 1;

bool starts_with(std::string_view text, std::string_view prefix) {
  return text.substr(0, prefix.size()) == prefix;
}

Json json_file(const Files& files, const char* path) {
  require(files.count(path), "the blob is damaged: it lacks ", path);
  std::string_view text = files.at(path);
  return Json::take(text);
}

std::vector<std::string> strings_of(const Json& array) {
  std::vector<std::string> strings;
  for (const Json& item : array.items()) strings.push_back(item.string());
  return strings;
}

// The first half of one SHA-256 over the path, size and contents of all files but metadata.json.
std::string digest_of(const Files& files) {
  const System& apple = apple_system();
  Sha256Context context;
  apple.CC_SHA256_Init(&context);
  const auto add = [&](std::string_view bytes) {
    constexpr size_t kChunk = 1 << 30;  // CommonCrypto's lengths have 32 bits.
    for (size_t at = 0; at < bytes.size(); at += kChunk) {
      apple.CC_SHA256_Update(&context, bytes.data() + at, std::min(kChunk, bytes.size() - at));
    }
  };
  for (const auto& [path, contents] : files) {
    if (path == kMetadata) continue;
    add(path + '\0' + std::to_string(contents.size()) + '\0');
    add(contents);
  }
  unsigned char hash[32];
  apple.CC_SHA256_Final(hash, &context);
  constexpr char kHexDigits[] = "0123456789abcdef";
  std::string digits;
  for (size_t i = 0; i < 16; ++i) digits += {kHexDigits[hash[i] >> 4], kHexDigits[hash[i] & 15]};
  return digits;
}

}  // namespace

Package::Package(depute_bytes blob)
    : files_(unpack({static_cast<const char*>(blob.data), blob.size})) {
  digest = digest_of(files_);
  const Json metadata = json_file(files_, kMetadata);
  const std::string& identifier = metadata["identifier"].string();
  check_blob(!starts_with(identifier, kOurIdentifier) ||
                 identifier.substr(kOurIdentifier.size()) == digest,
             "its files do not match their checksum");
  require(files_.count("model.mlpackage/Manifest.json"),
          "the blob holds no .mlpackage. It is damaged, or ExecuTorch's exporter precompiled it");
  inputs = strings_of(metadata["inputNames"]);
  outputs = strings_of(metadata["outputNames"]);
  if (!files_.count(kStateList)) return;
  const Json states = json_file(files_, kStateList);
  check_version(states["version"].unsigned_integer(), kStateVersion, "depute-coreml");
  const Json& names = states["buffers"];
  for (const std::string& state : names.keys()) buffers[state] = names[state].string();
}

void Package::save(const std::filesystem::path& folder) const {
  for (const auto& [name, contents] : files_) {
    if (!starts_with(name, kPackageFolder)) continue;
    const std::filesystem::path path = folder / name.substr(kPackageFolder.size());
    std::filesystem::create_directories(path.parent_path());
    std::ofstream file(path, std::ios::binary);
    file.write(contents.data(), contents.size());
    file.close();
    if (!file) fail(DEPUTE_IO_FAILED, "cannot write ", path, ": ", std::strerror(errno));
  }
}

std::string_view Package::initial(const std::string& state) const {
  const auto found = files_.find("depute/" + state);
  return found == files_.end() ? std::string_view() : found->second;
}

}  // namespace depute::coreml
