#include "blob.hpp"

#include <cstring>

#include "depute/crc32.hpp"
#include "onnx.hpp"

namespace depute::qualcomm {
namespace {

constexpr uint32_t kVersion = 1;

// Qualcomm's loader trusts a context binary, so damage must be found before it is called.
uint32_t checksum(std::string_view data) { return crc32(data.data(), data.size()); }

[[noreturn]] void damaged() { fail(DEPUTE_INVALID_FILE, "the Qualcomm blob is damaged"); }

struct Reader {
  std::string_view rest;

  std::string_view take(size_t size) {
    if (size > rest.size()) damaged();
    std::string_view taken = rest.substr(0, size);
    rest.remove_prefix(size);
    return taken;
  }
  uint32_t number() {
    uint32_t value;
    std::memcpy(&value, take(4).data(), 4);
    return value;
  }
  std::string_view bytes() { return take(number()); }

  std::vector<Port> ports() {
    std::vector<Port> found;
    for (uint32_t left = number(); left > 0; --left) {
      Port port{std::string(bytes()), number(), {}, 0, 0, 0, 1};
      for (uint32_t rank = number(); rank > 0; --rank) {
        port.shape.push_back(number());
        if (__builtin_mul_overflow(port.count, port.shape.back(), &port.count)) damaged();
      }
      port.limit = number();
      std::memcpy(&port.scale, take(4).data(), 4);
      port.zero_point = number();
      found.push_back(std::move(port));
    }
    return found;
  }
};

std::string_view view_of(depute_bytes data) {
  return {static_cast<const char*>(data.data), data.size};
}

// Protocol Buffers' two kinds of field.
std::string varint(uint64_t value) {
  std::string bytes;
  for (; value > 127; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}
std::string integer(int field, uint64_t value) { return varint(field << 3) + varint(value); }
std::string opening(int field, size_t size) { return varint(field << 3 | 2) + varint(size); }
std::string nested(int field, std::string_view bytes) {
  return opening(field, bytes.size()).append(bytes);
}

std::string value_info(const Port& port) {
  std::string dims;
  for (int64_t size : port.shape) dims += nested(1, integer(1, size));
  return nested(1, port.name) + nested(2, nested(1, integer(1, port.dtype) + nested(2, dims)));
}

}  // namespace

Blob::Blob(depute_bytes data, const depute_host* host) {
  Reader reader{view_of(data)};
  if (reader.take(4) != "DQNN") damaged();
  if (uint32_t version = reader.number(); version != kVersion) {
    fail(DEPUTE_UNSUPPORTED, "the Qualcomm blob has version ", version, ", and this plugin reads ",
         kVersion, ". Update depute-qualcomm");
  }
  if (uint32_t crc = reader.number(); crc != checksum(reader.rest)) damaged();
  soc = reader.bytes();
  soc_model = reader.number();
  inputs = reader.ports();
  outputs = reader.ports();
  graph = reader.bytes();
  context = reader.bytes();
  graph_name = reader.bytes();
  graph_count = reader.number();
  if (const std::string key(reader.bytes()); !key.empty()) {
    depute_bytes shared;
    check_host(host->named_data(host, key.c_str(), &shared));
    context = view_of(shared);
    if (reader.number() != checksum(context)) damaged();
  }
  if (context.empty()) check_onnx(graph);
}

std::string Blob::context_model() const {
  // The numbers are those of onnx.proto's fields.
  auto text = [](const char* name) { return nested(1, name) + integer(20, 3); };
  std::string node = nested(3, graph_name) + nested(4, "EPContext") + nested(7, "com.microsoft");
  node += nested(5, text("source") + nested(4, "QNN"));
  node += nested(5, text("partition_name") + nested(4, graph_name));
  for (const char* flag : {"main_context", "embed_mode"}) {
    node += nested(5, nested(1, flag) + integer(20, 2) + integer(3, 1));
  }
  std::string ends = nested(2, "partition");
  for (const Port& port : inputs)
    node += nested(1, port.name), ends += nested(11, value_info(port));
  for (const Port& port : outputs) {
    node += nested(2, port.name), ends += nested(12, value_info(port));
  }
  // The binary comes last at every level, so it is copied only once.
  std::string model;
  auto enclose = [&](const std::string& others, int field) {
    model = others + opening(field, model.size() + context.size()) + model;
  };
  enclose(text("ep_cache_context"), 4);
  enclose(node, 5);
  enclose(ends, 1);
  const std::string opsets =
      nested(8, integer(2, 21)) + nested(8, nested(1, "com.microsoft") + integer(2, 1));
  enclose(integer(1, 10) + opsets, 7);
  return std::move(model.append(context));
}

}  // namespace depute::qualcomm
