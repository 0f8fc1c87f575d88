#include "blob.hpp"

namespace depute::mediatek {

depute_bytes read_tflite(depute_bytes blob) {
  BlobReader reader(blob);
  reader.expect_magic("DMTK");
  check_version(reader.read(), 1, "depute-mediatek", DEPUTE_INVALID_FILE);
  const uint32_t size = reader.read(), checksum = reader.read();
  const depute_bytes model = reader.take(size);
  // LiteRT checks a model's structure, but its kernels abort on some values.
  check_crc(model, checksum);
  return model;
}

depute_bytes find_tflite_for_dla(depute_bytes blob, const depute_host* host) {
  constexpr size_t kDlaHeaderSize = 13;
  check_blob(blob.size > kDlaHeaderSize, "it holds no DLA");
  const std::string key = "mediatek/" + std::to_string(crc32(blob.data, blob.size));
  depute_bytes found;
  if (host->named_data(host, key.c_str(), &found) == DEPUTE_OK) return read_tflite(found);
  fail(DEPUTE_UNSUPPORTED,
       "the file has a DLA, which only ExecuTorch's runtime runs, and no TFLite model that matches "
       "it. To load or check it with depute, export it with keep_tflite=True");
}

}  // namespace depute::mediatek
