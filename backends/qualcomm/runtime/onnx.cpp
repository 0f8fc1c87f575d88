// Checks an untrusted ONNX model against lists of allowed fields, numbered as in onnx.proto.
#include "onnx.hpp"

#include "depute/backend.hpp"

namespace depute::qualcomm {
namespace {

[[noreturn]] void unreadable() {
  fail(DEPUTE_INVALID_FILE, "the Qualcomm blob's graph is damaged");
}

uint64_t take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const uint8_t byte = rest.front();
    rest.remove_prefix(1);
    value |= uint64_t{byte & 127u} << shift;
    if (byte < 128) return value;
  }
  unreadable();
}

// Checks a Protocol Buffers message's fields, and calls `visit(number, bytes)` for each non-varint.
template <class Visit>
void each_field(std::string_view rest, const char* kind, std::initializer_list<uint64_t> allowed,
                Visit visit) {
  enum { kVarint = 0, kSized = 2, kFixed32 = 5 };
  while (!rest.empty()) {
    const uint64_t tag = take_varint(rest), number = tag >> 3, wire = tag & 7;
    if (wire != kVarint && wire != kSized && wire != kFixed32) unreadable();
    if (std::find(allowed.begin(), allowed.end(), number) == allowed.end()) {
      fail(DEPUTE_INVALID_FILE, "the Qualcomm blob's graph has the field ", number, " of ONNX's ",
           kind, ", which depute never writes");
    }
    const uint64_t size = wire == kFixed32 ? 4 : take_varint(rest);
    if (wire == kVarint) continue;
    if (size > rest.size()) unreadable();
    visit(number, rest.substr(0, size));
    rest.remove_prefix(size);
  }
}

void ignore(uint64_t, std::string_view) {}

void check_node(std::string_view node) {
  each_field(node, "NodeProto", {1, 2, 3, 4, 5}, [](uint64_t field, std::string_view bytes) {
    if (field == 5) each_field(bytes, "AttributeProto", {1, 2, 3, 4, 7, 8, 20}, ignore);
  });
}

void check_graph(std::string_view graph) {
  each_field(graph, "GraphProto", {1, 2, 5, 11, 12}, [](uint64_t field, std::string_view bytes) {
    if (field == 1) check_node(bytes);
    if (field == 5) each_field(bytes, "TensorProto", {1, 2, 8, 9}, ignore);
  });
}

}  // namespace

void check_onnx(std::string_view model) {
  // ONNX Runtime would parse a model with this identifier in its ORT format instead.
  if (model.size() < 8 || model.substr(4, 4) == "ORTM") unreadable();
  each_field(model, "ModelProto", {1, 7, 8}, [](uint64_t field, std::string_view bytes) {
    if (field == 7) check_graph(bytes);
  });
}

}  // namespace depute::qualcomm
