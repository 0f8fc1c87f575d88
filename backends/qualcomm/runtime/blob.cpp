// Parses a partition's serialized data (its blob), and builds the ONNX model that loads it.
#include "blob.hpp"

#include <optional>

#include "onnx.hpp"

namespace depute::qualcomm {
namespace {

std::string_view view_of(depute_bytes data) {
  return {static_cast<const char*>(data.data), data.size};
}

// Strings and lists are preceded by their length.
std::string_view read_string(BlobReader& reader) { return view_of(reader.take(reader.read())); }

// Reads a key and a CRC-32, and returns the data that the model file stores under that key. An
// empty key gives nothing.
std::optional<std::string_view> read_shared(BlobReader& reader, const depute_host* host) {
  const std::string key(read_string(reader));
  const uint32_t crc = reader.read();
  if (key.empty()) return {};
  depute_bytes shared;
  check_host(host->named_data(host, key.c_str(), &shared));
  check_crc(shared, crc);
  return view_of(shared);
}

std::vector<Port> read_ports(BlobReader& reader) {
  std::vector<Port> ports;
  for (uint32_t left = reader.read(); left > 0; --left) {
    Port port{std::string(read_string(reader)), reader.read(), {}, 0, 0, 0, 1};
    for (uint32_t rank = reader.read(); rank > 0; --rank) {
      port.shape.push_back(reader.read());
      check_blob(!__builtin_mul_overflow(port.count, port.shape.back(), &port.count),
                 "a tensor is too large");
    }
    port.limit = reader.read();
    port.scale = reader.read<float>();
    port.zero_point = reader.read();
    ports.push_back(std::move(port));
  }
  return ports;
}

// Encoders for Protocol Buffers' varint fields and length-delimited fields.
std::string varint(uint64_t value) {
  std::string bytes;
  for (; value > 127; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}
std::string integer(int field, uint64_t value) { return varint(field << 3) + varint(value); }
std::string length_prefix(int field, size_t size) { return varint(field << 3 | 2) + varint(size); }
std::string nested(int field, std::string_view bytes) {
  return length_prefix(field, bytes.size()).append(bytes);
}

std::string value_info(const Port& port) {
  std::string dims;
  for (int64_t size : port.shape) dims += nested(1, integer(1, size));
  return nested(1, port.name) + nested(2, nested(1, integer(1, port.dtype) + nested(2, dims)));
}

}  // namespace

Blob::Blob(depute_bytes data, const depute_host* host) {
  BlobReader reader(data);
  reader.expect_magic("DQNN");
  const uint32_t version = reader.read();
  if (version != 1) check_version(version, 2, "depute-qualcomm");
  // Qualcomm's loader trusts a context binary, so any damage must be caught here.
  const uint32_t checksum = reader.read();
  check_crc(reader.rest(), checksum);
  soc = read_string(reader);
  soc_model = reader.read();
  inputs = read_ports(reader);
  outputs = read_ports(reader);
  graph = read_string(reader);
  context = read_string(reader);
  graph_name = read_string(reader);
  graph_count = reader.read();
  context = read_shared(reader, host).value_or(context);
  if (version > 1) {
    read_string(reader);  // skips the picture of the graph that the option `draw` keeps
    for (uint32_t left = reader.read(); left > 0; --left) {
      const std::string_view header = read_string(reader);
      const auto data = read_shared(reader, host);
      check_blob(data.has_value(), "a weight has no key");
      weights.emplace_back(header, *data);
    }
  }
}

std::string Blob::graph_model() const {
  // Append each weight as another `graph` field. Protocol Buffers merges them all into one.
  enum { kGraph = 7, kInitializer = 5, kRawData = 9 };
  std::string model(graph);
  for (const auto& [header, data] : weights) {
    std::string before = std::string(header) + length_prefix(kRawData, data.size());
    before = length_prefix(kInitializer, before.size() + data.size()) + before;
    model.append(length_prefix(kGraph, before.size() + data.size())).append(before).append(data);
  }
  check_onnx(model);
  return model;
}

std::string Blob::context_model() const {
  // Fields are numbered as in onnx.proto.
  auto text = [](const char* name) { return nested(1, name) + integer(20, 3); };
  std::string node = nested(3, graph_name) + nested(4, "EPContext") + nested(7, "com.microsoft");
  node += nested(5, text("source") + nested(4, "QNN"));
  node += nested(5, text("partition_name") + nested(4, graph_name));
  for (const char* flag : {"main_context", "embed_mode"}) {
    node += nested(5, nested(1, flag) + integer(20, 2) + integer(3, 1));
  }
  std::string graph_fields = nested(2, "partition");
  for (const Port& port : inputs) {
    node += nested(1, port.name), graph_fields += nested(11, value_info(port));
  }
  for (const Port& port : outputs) {
    node += nested(2, port.name), graph_fields += nested(12, value_info(port));
  }
  // The context binary is the last field at every level of nesting, so it is copied only once.
  std::string model;
  auto enclose = [&](const std::string& others, int field) {
    model = others + length_prefix(field, model.size() + context.size()) + model;
  };
  enclose(text("ep_cache_context"), 4);
  enclose(node, 5);
  enclose(graph_fields, 1);
  const std::string opsets =
      nested(8, integer(2, 21)) + nested(8, nested(1, "com.microsoft") + integer(2, 1));
  enclose(integer(1, 10) + opsets, 7);
  return std::move(model.append(context));
}

}  // namespace depute::qualcomm
