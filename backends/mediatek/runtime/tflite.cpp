// Fields and op codes are numbered as in TFLite's schema.
#include "tflite.hpp"

#include <utility>

#include "depute/backend.hpp"
#include "depute/flatbuffer.hpp"

namespace depute::mediatek {
namespace {

using flat::Table;

// The built-in ops that this backend's exporter can write. A test checks that this list matches the
// exporter's.
constexpr int32_t kOps[] = {0,  1,  2,  3,  4,  6,  9,  14,  17,  18,  19,  22, 23,
                            25, 28, 34, 39, 40, 41, 42, 45,  53,  54,  55,  57, 60,
                            61, 67, 74, 75, 76, 82, 97, 101, 114, 117, 126, 150};
constexpr uint64_t kMaxElements = INT32_MAX, kMaxRank = 4;

void require(bool condition, const char* otherwise) {
  if (!condition) fail(DEPUTE_INVALID_FILE, "the blob's TFLite model ", otherwise);
}

// A field is absent if reading it with two different defaults gives two different values.
bool lacks_fields(Table table, std::initializer_list<int> fields) {
  return std::all_of(fields.begin(), fields.end(), [&](int field) {
    return table.get<uint8_t>(field, 0) != table.get<uint8_t>(field, 1);
  });
}

uint64_t bits_of(uint8_t type) {
  constexpr uint8_t kInt4 = 17, kBits[] = {32, 16, 32, 8, 64, 0, 8, 16, 0, 8};
  return type == kInt4 ? 4 : type < sizeof(kBits) ? kBits[type] : 0;
}

struct Tensor {
  // The memory that the tensor takes while it is live, which is 0 for a constant.
  uint64_t bytes;
  bool written;
  size_t last_use = 0;
};

Tensor check_tensor(Table tensor, Table buffer) {
  require(lacks_fields(tensor, {5, 6, 7, 9, 10}),
          "has a tensor that is variable, sparse or stored elsewhere");
  const auto shape = tensor.vector<int32_t>(0);
  require(shape.size() <= kMaxRank, "has a tensor of over four dims");
  uint64_t count = 1;
  for (const int32_t size : shape) {
    require(size > 0 && (count *= size) <= kMaxElements, "has a tensor that is empty or too large");
  }
  const uint64_t bytes = (count * bits_of(tensor.get<uint8_t>(1)) + 7) / 8;
  const size_t stored = buffer.vector<uint8_t>(0).size();
  require(bytes && (!stored || stored == bytes), "has a tensor of a wrong type or size");
  return {stored ? 0 : bytes, stored > 0};
}

// Checks that each tensor is written once, before it is read, and returns the peak of live bytes.
uint64_t check_order(Table graph, size_t code_count, size_t max_operands,
                     std::vector<Tensor>& tensors) {
  const auto ops = graph.vector<Table>(3);
  uint64_t live = 0, peak = 0;
  const auto each = [&](Table table, int field, auto visit) {
    for (const uint32_t index : table.vector<uint32_t>(field)) {
      require(index < tensors.size(), "uses a tensor that it lacks");
      visit(tensors[index]);
    }
  };
  const auto write = [&](Tensor& tensor) {
    require(!std::exchange(tensor.written, true), "overwrites a tensor");
    peak = std::max(peak, live += tensor.bytes);
  };
  for (size_t i = 0; i < ops.size(); ++i) {
    const Table op = ops[i];
    require(op.get<uint32_t>(0) < code_count && lacks_fields(op, {5, 7, 8, 9, 10, 11, 12}) &&
                op.vector<int32_t>(2).size() == 1,
            "has an op of an unknown form");
    each(op, 1, [&](Tensor& tensor) {
      require(max_operands-- > 0, "has ops that share their operands' lists");
      tensor.last_use = i;
    });
  }
  each(graph, 2, [&](Tensor& tensor) { tensor.last_use = ops.size(); });
  each(graph, 1, write);
  for (size_t i = 0; i < ops.size(); ++i) {
    each(ops[i], 1, [](Tensor& tensor) { require(tensor.written, "reads a tensor too early"); });
    each(ops[i], 2, write);
    each(ops[i], 1, [&](Tensor& tensor) {
      if (tensor.last_use == i) live -= std::exchange(tensor.bytes, 0);
    });
  }
  each(graph, 2, [](Tensor& tensor) { require(tensor.written, "never writes an output"); });
  return peak;
}

}  // namespace

uint64_t check_tflite(depute_bytes model) {
  const flat::Buffer buffer(model.data, model.size);
  require(buffer.identifier() == "TFL3", "lacks its identifier");
  const Table root = buffer.root();
  const auto codes = root.vector<Table>(1), graphs = root.vector<Table>(2);
  require(graphs.size() == 1 && lacks_fields(root, {5, 6, 7, 8, 9}),
          "has more than one graph, or metadata, or data that is stored elsewhere");
  for (const Table code : codes) {
    // Field 0 is the older, 8-bit op code. LiteRT uses the larger of the two codes.
    const int32_t op = code.get<int32_t>(3);
    require(std::count(std::begin(kOps), std::end(kOps), op) && lacks_fields(code, {1}) &&
                code.get<int8_t>(0) == std::min(op, 127),
            "has an op that depute never writes");
  }
  for (const Table data : root.vector<Table>(4))
    require(lacks_fields(data, {1, 2}), "has data elsewhere");
  std::vector<Tensor> tensors;
  for (const Table tensor : graphs[0].vector<Table>(0)) {
    tensors.push_back(check_tensor(tensor, root.vector<Table>(4)[tensor.get<uint32_t>(2)]));
  }
  const uint64_t peak = check_order(graphs[0], codes.size(), model.size / 4, tensors);
  require(!buffer.damaged(), "has an offset that leads outside it");
  return peak;
}

}  // namespace depute::mediatek
