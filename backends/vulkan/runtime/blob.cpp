#include "blob.hpp"

#include <algorithm>
#include <cstring>

#include "depute/crc32.hpp"
#include "depute/flatbuffer.hpp"

namespace depute::vulkan {
namespace {

// Tables and text may be shared, so a small blob could unfold to any size.
constexpr size_t kMostTables = 1 << 16, kLongestText = 1024;

flat::Vector<flat::Table> tables(flat::Table root, int field) {
  const auto found = root.vector<flat::Table>(field);
  if (found.size() > kMostTables) {
    fail(DEPUTE_UNSUPPORTED, "the Vulkan blob has ", found.size(),
         " steps or tensors; the most is ", kMostTables, ". Split the model into methods");
  }
  return found;
}

std::string text(flat::Table table, int field) {
  require(table.string(field).size() <= kLongestText, "a name is too long");
  return std::string(table.string(field));
}

std::vector<uint32_t> words(flat::Table table, int field, size_t most) {
  const auto stored = table.vector<uint32_t>(field);
  require(stored.size() <= most, "a list is too long");
  std::vector<uint32_t> found;
  for (const uint32_t word : stored) found.push_back(word);
  return found;
}

Numbers numbers(const Blob& blob, flat::Table table, int field, size_t most) {
  Numbers found = words(table, field, most);
  for (const uint32_t index : found) require(index < blob.sizes.size(), "a size is not listed");
  return found;
}

int32_t storage_index(const Blob& blob, int32_t index, bool texture) {
  require(index == kNone || (static_cast<uint32_t>(index) < blob.storages.size() &&
                             (blob.storages[index].role == Role::kTexture) == texture),
          "a storage is not listed, or is of the wrong kind");
  return index;
}

Use parse_use(const Blob& blob, flat::Table table) {
  return {storage_index(blob, table.get<int32_t>(0), false), numbers(blob, table, 1, kWalkWords)};
}

Use parse_operand(const Blob& blob, flat::Table table) {
  Use use = parse_use(blob, table);
  require(!use.numbers.empty() && use.numbers.size() % 2 == 0, "a walk is not made of pairs");
  return use;
}

Storage parse_storage(flat::Table table) {
  Storage storage{Type{table.get<uint8_t>(0)},
                  Role{table.get<uint8_t>(1)},
                  table.get<uint64_t>(2),
                  text(table, 3),
                  text(table, 4),
                  words(table, 5, 3)};
  require(storage.type < kIndex && storage.role <= Role::kTexture && storage.count <= INT32_MAX,
          "a storage has an unknown type, role or size");
  const auto& extent = storage.extent;
  require(storage.role != Role::kTexture ||
              (storage.type <= kF16 && extent.size() == 3 && extent[0] && extent[1] && extent[2]),
          "a texture has no extent, or is not of floats");
  return storage;
}

Step parse_step(const Blob& blob, flat::Table table) {
  Step step;
  step.shader = text(table, 0);
  step.origin = text(table, 1);
  const auto operands = table.vector<flat::Table>(2);
  require(operands.size() <= kSlots, "a step has too many operands");
  for (flat::Table operand : operands) step.operands.push_back(parse_operand(blob, operand));
  step.result = parse_operand(blob, table.table(3));
  require(step.result.storage != kNone && blob.storages[step.result.storage].role != Role::kWeight,
          "a step has nowhere to write");
  step.input_texture = storage_index(blob, table.get<int32_t>(4), true);
  step.result_texture = storage_index(blob, table.get<int32_t>(5), true);
  require(step.result_texture == kNone ||
              blob.storages[step.result_texture].type == blob.type_of(step.result),
          "a step's two results have different types");
  step.first_slot = table.get<uint32_t>(6);
  step.code = words(table, 7, kCodes);
  step.result_register = table.get<uint32_t>(8);
  step.constants = numbers(blob, table, 9, kConstants);
  step.options = words(table, 10, kOptions);
  step.own = numbers(blob, table, 11, kOwnWords);
  step.count = table.get<uint32_t>(12);
  require(step.count < blob.sizes.size(), "a size is not listed");
  return step;
}

bool is_sound(const Blob& blob, size_t index) {
  const Size& size = blob.sizes[index];
  const uint64_t a = size.a, b = size.b;
  switch (size.op) {
    case Size::kConstant:
      return true;
    case Size::kDim:
      return a < blob.inputs.size() && blob.inputs[a].storage != kNone &&
             b < blob.inputs[a].numbers.size();
    case Size::kNumber:
      return a < blob.inputs.size() && blob.inputs[a].storage == kNone;
    default:
      return size.op > 0 && size.op <= Size::kRatio && a < index && b < index;
  }
}

int64_t compute(Size::Op op, int64_t a, int64_t b) {
  const uint64_t x = a, y = b;  // whose overflow is defined
  if (op == Size::kAdd) return x + y;
  if (op == Size::kMul) return x * y;
  if (op == Size::kMax) return std::max(a, b);
  if (op == Size::kMin) return std::min(a, b);
  if (b == 0) return 0;
  if (op == Size::kRatio) {
    const float ratio = static_cast<float>(a) / static_cast<float>(b);
    uint32_t bits;
    std::memcpy(&bits, &ratio, sizeof(bits));
    return bits;
  }
  const uint64_t quotient = b == -1 ? -x : a / b - (a % b != 0 && (a < 0) != (b < 0));
  return op == Size::kFloorDiv ? quotient : x - quotient * y;
}

}  // namespace

Blob::Blob(depute_bytes bytes) {
  require(bytes.size >= 12, "it is too short");
  const size_t length = bytes.size - 4;
  const flat::Buffer buffer(bytes.data, length);
  const std::string_view identifier = buffer.identifier();
  require(identifier.substr(0, 3) == "DVK", "it lacks its identifier");
  if (identifier[3] > '1' && identifier[3] <= '9') {
    fail(DEPUTE_UNSUPPORTED, "the Vulkan blob has version ", identifier[3],
         ", but this backend reads version 1. Upgrade depute-vulkan");
  }
  uint32_t checksum;
  std::memcpy(&checksum, static_cast<const uint8_t*>(bytes.data) + length, 4);
  require(identifier[3] == '1' && checksum == crc32(bytes.data, length), "its checksum is wrong");

  const flat::Table root = buffer.root();
  const auto triples = root.vector<int64_t>(0);
  for (size_t i = 0; i < triples.size(); i += 3) {
    sizes.push_back({Size::Op{triples[i]}, triples[i + 1], triples[i + 2]});
  }
  for (flat::Table table : tables(root, 1)) storages.push_back(parse_storage(table));
  for (flat::Table table : tables(root, 2)) inputs.push_back(parse_use(*this, table));
  for (flat::Table table : tables(root, 3)) outputs.push_back(parse_use(*this, table));
  for (flat::Table table : tables(root, 4)) steps.push_back(parse_step(*this, table));
  require(!buffer.damaged(), "an offset is out of range");
  for (size_t i = 0; i < sizes.size(); ++i) require(is_sound(*this, i), "a size has no source");
  for (const Use& output : outputs) require(output.storage != kNone, "an output has no storage");
  for (const Use& input : inputs) {
    require(input.storage == kNone || storages[input.storage].role == Role::kScratch,
            "an input would overwrite a weight or a buffer");
  }
}

bool Blob::evaluate(const depute_value* const* given, std::vector<int64_t>& values) const {
  bool changed = false;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const auto [op, a, b] = sizes[i];
    const int64_t value = op == Size::kConstant ? a
                          : op == Size::kDim    ? given[a]->as.tensor->sizes[b]
                          : op == Size::kNumber ? given[a]->as.integer
                                                : compute(op, values[a], values[b]);
    changed |= value != values[i];
    values[i] = value;
  }
  return changed;
}

}  // namespace depute::vulkan
