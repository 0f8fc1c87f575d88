#include "blob.hpp"

#include <cstring>

#include "depute/backend.hpp"
#include "depute/crc32.hpp"

namespace depute::mediatek {
namespace {

struct Header {
  char magic[4];
  uint32_t version, size, checksum;
};
constexpr size_t kDlaHeaderSize = 13;

[[noreturn]] void damaged(const std::string& why) {
  throw Failure{DEPUTE_INVALID_FILE, "the blob is damaged: " + why};
}

}  // namespace

depute_bytes tflite_in(depute_bytes blob) {
  Header header;
  if (blob.size < sizeof(header)) damaged("it has no header");
  std::memcpy(&header, blob.data, sizeof(header));
  if (std::memcmp(header.magic, "DMTK", 4)) damaged("it does not start with DMTK");
  if (header.version != 1) {
    throw Failure{DEPUTE_INVALID_FILE, "the blob has version " + std::to_string(header.version) +
                                           ", and this plugin reads 1. Update depute-mediatek"};
  }
  if (header.size > blob.size - sizeof(header)) damaged("it is cut short");
  const depute_bytes model{static_cast<const char*>(blob.data) + sizeof(header), header.size};
  // LiteRT checks a model's structure, but its kernels abort on some values.
  if (crc32(model.data, model.size) != header.checksum) damaged("its checksum is wrong");
  return model;
}

depute_bytes tflite_behind(depute_bytes blob, const depute_host* host) {
  if (blob.size <= kDlaHeaderSize) damaged("it holds no DLA");
  const std::string key = "mediatek/" + std::to_string(crc32(blob.data, blob.size));
  depute_bytes found;
  if (host->named_data(host, key.c_str(), &found) == DEPUTE_OK) return tflite_in(found);
  throw Failure{
      DEPUTE_UNSUPPORTED,
      "the file has a DLA, which only ExecuTorch's runtime runs, and no TFLite model that matches "
      "it. To load or check it with depute, export it with keep_tflite=True"};
}

}  // namespace depute::mediatek
