// Rewrites a TFLite model to imitate fp16 arithmetic. A pair of CAST ops, to fp16 and back, is
// inserted after each float input, constant and result.
//
// A FlatBuffer's offsets point forward, so the new model is a prefix that points into a copy of the
// old one. Fields and op codes are numbered as in TFLite's schema.
#include "fp16.hpp"

#include <algorithm>
#include <cstring>

#include "depute/backend.hpp"
#include "depute/flatbuffer.hpp"

namespace depute::mediatek {
namespace {

constexpr uint32_t kCastCode = 53, kGeluCode = 150, kGeluOptions = 116;
constexpr uint32_t kFloat32Type = 0, kFloat16Type = 1;

// Writes FlatBuffer objects, from back to front, before an existing buffer.
class Prefix {
 public:
  // An object's distance in bytes before the old buffer. It is negative for an old object.
  struct Ref {
    int64_t distance;
  };
  // Every field takes one little-endian word, which also serves for a field of one byte.
  struct Field {
    Field(uint16_t id, uint32_t number) : id(id), value(number), is_ref(false) {}
    Field(uint16_t id, Ref ref) : id(id), value(ref.distance), is_ref(true) {}

    uint16_t id;
    int64_t value;
    bool is_ref;
  };

  explicit Prefix(depute_bytes old) : old_(old) {}

  // The position in the old buffer of a vector's first element. The vector must not be empty.
  template <class T>
  int64_t position(const flat::Vector<T>& vector) const {
    return static_cast<const char*>(vector.bytes()) - static_cast<const char*>(old_.data);
  }
  template <class T>
  Ref old_vector(const flat::Vector<T>& items) {
    return items.empty() ? push(0u) : Ref{4 - position(items)};
  }
  std::vector<Ref> old_tables(const flat::Vector<flat::Table>& tables) const {
    std::vector<Ref> refs;
    for (size_t i = 0; i < tables.size(); ++i) {
      uint32_t offset;
      std::memcpy(&offset, static_cast<const char*>(tables.bytes()) + 4 * i, 4);
      refs.push_back({-(position(tables) + static_cast<int64_t>(4 * i) + offset)});
    }
    return refs;
  }

  template <class T>
  Ref vector(const std::vector<T>& items) {
    std::for_each(items.rbegin(), items.rend(), [&](T item) { push(item); });
    return push(static_cast<uint32_t>(items.size()));
  }
  // The fields must be in ascending order of id.
  Ref table(const std::vector<Field>& fields) {
    std::vector<uint16_t> vtable((fields.back().id + 4) / 2 * 2);
    vtable[0] = 2 * vtable.size();
    vtable[1] = 4 + 4 * fields.size();
    for (size_t i = fields.size(); i--;) {
      const Field& field = fields[i];
      field.is_ref ? push(Ref{field.value}) : push(static_cast<uint32_t>(field.value));
      vtable[2 + field.id] = 4 + 4 * i;
    }
    const Ref start = push(uint32_t{vtable[0]});
    for (size_t i = vtable.size(); i; i -= 2) push(vtable[i - 2] | uint32_t{vtable[i - 1]} << 16);
    return start;
  }

  // Returns the prefix followed by the old buffer, which keeps its alignment of 16 bytes.
  std::vector<char> finish(Ref root) {
    while (words_.size() % 4 != 2) push(0u);
    uint32_t identifier;
    std::memcpy(&identifier, "TFL3", 4);
    push(identifier);
    push(root);
    std::reverse(words_.begin(), words_.end());
    std::vector<char> whole(4 * words_.size() + old_.size);
    std::memcpy(whole.data(), words_.data(), 4 * words_.size());
    std::memcpy(whole.data() + 4 * words_.size(), old_.data, old_.size);
    return whole;
  }

 private:
  Ref push(uint32_t word) {
    words_.push_back(word);
    return {static_cast<int64_t>(4 * words_.size())};
  }
  Ref push(Ref target) {
    return push(static_cast<uint32_t>(4 * (words_.size() + 1) - target.distance));
  }

  depute_bytes old_;
  std::vector<uint32_t> words_;
};

}  // namespace

std::vector<char> rounding_to_fp16(depute_bytes model) {
  using flat::Table;
  using Ref = Prefix::Ref;
  const flat::Buffer buffer(model.data, model.size);
  const Table root = buffer.root(), graph = root.vector<Table>(2)[0];
  const auto old_codes = root.vector<Table>(1), buffers = root.vector<Table>(4);
  const auto old_tensors = graph.vector<Table>(0), old_ops = graph.vector<Table>(3);

  Prefix prefix(model);
  std::vector<Ref> codes = prefix.old_tables(old_codes), tensors = prefix.old_tables(old_tensors);
  std::vector<Ref> ops;
  const uint32_t cast = codes.size();
  codes.push_back(prefix.table({{0, kCastCode}, {3, kCastCode}}));
  const auto list = [&](uint32_t index) { return prefix.vector<uint32_t>({index}); };

  // Adds a tensor for the unrounded value, and casts that through fp16 into the tensor `index`, so
  // the ops that read `index` need no change. Returns the index of the unrounded tensor.
  std::vector<bool> is_rounded(old_tensors.size());
  const auto round = [&](uint32_t index) {
    const Table tensor = old_tensors[index];
    if (tensor.get<uint8_t>(1) != kFloat32Type || is_rounded[index]) return index;
    is_rounded[index] = true;
    const Ref shape = prefix.old_vector(tensor.vector<int32_t>(0));
    const uint32_t exact = tensors.size(), half = exact + 1;
    tensors.push_back(Ref{tensors[index]});
    tensors.push_back(prefix.table({{0, shape}, {1, kFloat16Type}}));
    if (tensor.get<uint32_t>(2)) tensors[index] = prefix.table({{0, shape}});
    ops.push_back(prefix.table({{0, cast}, {1, list(exact)}, {2, list(half)}}));
    ops.push_back(prefix.table({{0, cast}, {1, list(half)}, {2, list(index)}}));
    return exact;
  };

  std::vector<uint32_t> inputs;
  for (const uint32_t index : graph.vector<uint32_t>(1)) inputs.push_back(round(index));
  // For each old op: the byte position of its output tensor's index, and the index to write there.
  std::vector<std::pair<int64_t, uint32_t>> patches;
  const std::vector<Ref> old_op_refs = prefix.old_tables(old_ops);
  for (size_t i = 0; i < old_ops.size(); ++i) {
    const auto operands = old_ops[i].vector<uint32_t>(1), results = old_ops[i].vector<uint32_t>(2);
    // Only constants are still unrounded here.
    for (const uint32_t index : operands) round(index);
    ops.push_back(old_op_refs[i]);
    if (const uint32_t code = old_ops[i].get<uint32_t>(0);
        old_codes[code].get<uint32_t>(3) == kGeluCode) {
      ops.back() = prefix.table({{0, code},
                                 {1, prefix.old_vector(operands)},
                                 {2, prefix.old_vector(results)},
                                 {3, kGeluOptions},
                                 {4, prefix.table({{0, true}})}});
    }
    patches.emplace_back(prefix.position(results), round(results[0]));
  }

  const Ref new_graph = prefix.table({{0, prefix.vector(tensors)},
                                      {1, prefix.vector(inputs)},
                                      {2, prefix.old_vector(graph.vector<uint32_t>(2))},
                                      {3, prefix.vector(ops)}});
  std::vector<char> whole = prefix.finish(prefix.table({{0, root.get<uint32_t>(0)},
                                                        {1, prefix.vector(codes)},
                                                        {2, prefix.vector<Ref>({new_graph})},
                                                        {4, prefix.old_vector(buffers)}}));
  char* copy = whole.data() + whole.size() - model.size;
  for (const auto& [position, index] : patches) std::memcpy(copy + position, &index, 4);
  return whole;
}

}  // namespace depute::mediatek
