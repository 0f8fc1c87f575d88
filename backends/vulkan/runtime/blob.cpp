#include "blob.hpp"

#include "depute/flatbuffer.hpp"

namespace depute::vulkan {
namespace {

// Without these limits a small blob could expand to any size, by reusing its tables and strings.
constexpr size_t kMaxTables = 1 << 16, kMaxNameLength = 1024;

flat::Vector<flat::Table> tables(flat::Table root, int field) {
  const auto found = root.vector<flat::Table>(field);
  if (found.size() > kMaxTables) {
    fail(DEPUTE_UNSUPPORTED, "the Vulkan blob has ", found.size(),
         " dispatches or tensors; the limit is ", kMaxTables, ". Split the model into methods");
  }
  return found;
}

std::string text(flat::Table table, int field) {
  check_blob(table.string(field).size() <= kMaxNameLength, "a name is too long");
  return std::string(table.string(field));
}

std::vector<uint32_t> words(flat::Table table, int field, size_t limit) {
  const auto stored = table.vector<uint32_t>(field);
  check_blob(stored.size() <= limit, "a list is too long");
  std::vector<uint32_t> found;
  for (const uint32_t word : stored) found.push_back(word);
  return found;
}

Numbers numbers(const Blob& blob, flat::Table table, int field, size_t limit) {
  Numbers found = words(table, field, limit);
  for (const uint32_t index : found) check_blob(index < blob.sizes.size(), "a size is not listed");
  return found;
}

int32_t storage_index(const Blob& blob, int32_t index, bool texture) {
  check_blob(index == kNone || (static_cast<uint32_t>(index) < blob.storages.size() &&
                                (blob.storages[index].role == Role::kTexture) == texture),
             "a storage is not listed, or is of the wrong kind");
  return index;
}

Use parse_use(const Blob& blob, flat::Table table) {
  return {storage_index(blob, table.get<int32_t>(0), false), numbers(blob, table, 1, kWalkWords)};
}

Use parse_operand(const Blob& blob, flat::Table table) {
  Use use = parse_use(blob, table);
  check_blob(!use.numbers.empty() && use.numbers.size() % 2 == 0,
             "an operand's layout is not made of pairs");
  return use;
}

Storage parse_storage(flat::Table table) {
  Storage storage{Type{table.get<uint8_t>(0)},
                  Role{table.get<uint8_t>(1)},
                  table.get<uint64_t>(2),
                  text(table, 3),
                  text(table, 4),
                  words(table, 5, 3)};
  check_blob(storage.type <= kU8 && storage.type != kIndex && storage.role <= Role::kTexture &&
                 storage.count <= INT32_MAX,
             "a storage has an unknown type, role or size");
  const auto& extent = storage.extent;
  check_blob(storage.role != Role::kTexture || (storage.type <= kF16 && extent.size() == 3 &&
                                                extent[0] && extent[1] && extent[2]),
             "a texture has no extent, or is not of floats");
  return storage;
}

Dispatch parse_dispatch(const Blob& blob, flat::Table table) {
  Dispatch dispatch;
  dispatch.shader = text(table, 0);
  dispatch.origin = text(table, 1);
  const auto operands = table.vector<flat::Table>(2);
  check_blob(operands.size() <= kSlots, "a dispatch has too many operands");
  for (flat::Table operand : operands) dispatch.operands.push_back(parse_operand(blob, operand));
  dispatch.result = parse_operand(blob, table.table(3));
  check_blob(dispatch.result.storage != kNone &&
                 blob.storages[dispatch.result.storage].role != Role::kWeight,
             "a dispatch has nowhere to write");
  dispatch.input_texture = storage_index(blob, table.get<int32_t>(4), true);
  dispatch.result_texture = storage_index(blob, table.get<int32_t>(5), true);
  check_blob(dispatch.result_texture == kNone || (blob.storages[dispatch.result_texture].type ==
                                                  kF16) == (blob.type_of(dispatch.result) == kF16),
             "only one of a dispatch's two results is in fp16");
  dispatch.first_slot = table.get<uint32_t>(6);
  dispatch.code = words(table, 7, kCodes);
  dispatch.result_register = table.get<uint32_t>(8);
  dispatch.constants = numbers(blob, table, 9, kConstants);
  dispatch.options = words(table, 10, kOptions);
  dispatch.shader_params = numbers(blob, table, 11, kShaderParams);
  dispatch.count = table.get<uint32_t>(12);
  check_blob(dispatch.count < blob.sizes.size(), "a size is not listed");
  return dispatch;
}

bool is_valid(const Blob& blob, size_t index) {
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
  // From kAdd to kMin, Size::Op lists the operators in the order of SizeOperator.
  if (op != Size::kRatio) return compute_size(static_cast<SizeOperator>(op - Size::kAdd), a, b);
  const float ratio = b ? static_cast<float>(a) / static_cast<float>(b) : 0;
  uint32_t bits;
  std::memcpy(&bits, &ratio, sizeof(bits));
  return bits;
}

}  // namespace

Blob::Blob(depute_bytes bytes) {
  // The identifier, after the FlatBuffer's root offset, is "DVK" and a version digit.
  BlobReader header(bytes);
  header.take(4);
  header.expect_magic("DVK");
  const int version = header.read<char>() - '0';
  check_blob(version >= 1 && version <= 9, "its version is not a digit");
  // Version 1 is also accepted, since version 2 only adds shaders, options and types to it.
  if (version > 1) check_version(version, 2, "depute-vulkan");
  const depute_bytes payload = strip_crc(bytes);
  const flat::Buffer buffer(payload.data, payload.size);
  const flat::Table root = buffer.root();
  const auto triples = root.vector<int64_t>(0);
  for (size_t i = 0; i < triples.size(); i += 3) {
    sizes.push_back({Size::Op{triples[i]}, triples[i + 1], triples[i + 2]});
  }
  for (flat::Table table : tables(root, 1)) storages.push_back(parse_storage(table));
  for (flat::Table table : tables(root, 2)) inputs.push_back(parse_use(*this, table));
  for (flat::Table table : tables(root, 3)) outputs.push_back(parse_use(*this, table));
  for (flat::Table table : tables(root, 4)) dispatches.push_back(parse_dispatch(*this, table));
  check_blob(!buffer.damaged(), "an offset is out of range");
  for (size_t i = 0; i < sizes.size(); ++i)
    check_blob(is_valid(*this, i), "a size expression is invalid");
  for (const Use& output : outputs) check_blob(output.storage != kNone, "an output has no storage");
  for (const Use& input : inputs) {
    check_blob(input.storage == kNone || storages[input.storage].role == Role::kScratch,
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
