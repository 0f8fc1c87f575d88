#include "blob.hpp"

namespace depute::mediatek {
namespace {

// Rebuilds a TFLite model whose large arrays are stored separately, in the file's named data.
// `body` alternates between a size-prefixed chunk of the model and the key of the next such array.
void assemble(depute_bytes body, const depute_host* host, std::vector<char>& model) {
  constexpr size_t kKeySize = 64;
  std::vector<depute_bytes> parts;
  BlobReader reader(body);
  parts.push_back(reader.take(reader.read()));
  while (reader.rest().size) {
    const std::string key(static_cast<const char*>(reader.take(kKeySize).data), kKeySize);
    depute_bytes shared;
    if (host->named_data(host, key.c_str(), &shared) != DEPUTE_OK) {
      fail(DEPUTE_INVALID_FILE, "the file lacks the weight ", key,
           ". If the weights were saved apart, load their file too");
    }
    parts.push_back(shared);
    parts.push_back(reader.take(reader.read()));
  }
  uint64_t size = 0;
  for (const depute_bytes& part : parts) {
    check_blob((size += part.size) <= INT32_MAX, "its model would take over 2 GiB");
  }
  check_memory(host, size, "a partition's weights");
  model.reserve(size);
  for (const depute_bytes& part : parts) {
    const char* start = static_cast<const char*>(part.data);
    model.insert(model.end(), start, start + part.size);
    host->discard(host, part);
  }
}

}  // namespace

depute_bytes read_tflite(depute_bytes blob, const depute_host* host, std::vector<char>& storage) {
  BlobReader reader(blob);
  reader.expect_magic("DMTK");
  const uint32_t version = reader.read();
  if (version != 1) check_version(version, 2, "depute-mediatek", DEPUTE_INVALID_FILE);
  const uint32_t size = reader.read(), checksum = reader.read();
  const depute_bytes body = reader.take(size);
  // Catch damage with the checksum. LiteRT checks a model's structure, but its kernels abort on
  // some invalid values.
  check_crc(body, checksum);
  if (version == 1) return body;
  assemble(body, host, storage);
  return {storage.data(), storage.size()};
}

depute_bytes find_blob_for_dla(depute_bytes blob, const depute_host* host) {
  constexpr size_t kDlaHeaderSize = 13;
  check_blob(blob.size > kDlaHeaderSize, "it holds no DLA");
  const std::string key = "mediatek/" + std::to_string(crc32(blob.data, blob.size));
  depute_bytes found;
  if (host->named_data(host, key.c_str(), &found) == DEPUTE_OK) return found;
  fail(DEPUTE_UNSUPPORTED,
       "the file has a DLA, which only ExecuTorch's runtime runs, and no TFLite model that matches "
       "it. To load or check it with depute, export it with keep_tflite=True");
}

}  // namespace depute::mediatek
