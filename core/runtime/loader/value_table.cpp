#include "runtime/loader/value_table.hpp"

#include <new>

#include "runtime/loader/schema.hpp"
#include "runtime/selective_build.hpp"
#include "runtime/strided_copy.hpp"

namespace depute {
namespace {

using flat::Table;

Table tensor_table(Table entry) {
  const bool is_tensor = entry.get<uint8_t>(schema::choice::kTag) == schema::value::kTensor;
  return is_tensor ? entry.table(schema::choice::kValue) : Table();
}

Status load_shape(Context& ctx, Table table, StoredTensor& tensor) {
  tensor.dtype = table.get<int8_t>(schema::tensor::kType);
  uint64_t bytes = element_size(tensor.type());
  if (!bytes) return ctx.unsupported("the file uses dtype number ", tensor.dtype, ", unknown here");
  if (!has_dtype(tensor.type())) {
    return ctx.unsupported("the file uses ", tensor.type(), ", which this build leaves out. Add ",
                           "the file to DEPUTE_SELECT_MODELS");
  }
  const auto sizes = table.vector<int32_t>(schema::tensor::kSizes);
  const auto order = table.vector<uint8_t>(schema::tensor::kDimOrder);
  const size_t rank = sizes.size();
  if (rank > kMaxRank)
    return ctx.unsupported("a tensor has ", rank, " dims; the most is ", kMaxRank);
  if (rank > ctx.limits.rank)
    return ctx.over_limit("rank", ctx.limits.rank, rank, "dims in a tensor");
  if (order.size() != rank || table.get<int32_t>(schema::tensor::kStorageOffset)) {
    return ctx.damaged("a tensor has a storage offset, or a dim order of the wrong length");
  }
  Span<int64_t> both;
  DEPUTE_TRY(ctx.allocate(2 * rank, both));
  uint32_t seen = 0;
  for (size_t dim = 0; dim < rank; ++dim) {
    const int32_t size = sizes[dim];
    if (size < 0 || __builtin_mul_overflow(bytes, std::max<int32_t>(size, 1), &bytes) ||
        bytes > SIZE_MAX / 4) {
      return ctx.damaged("a tensor has the impossible size ", size);
    }
    both[dim] = both[rank + dim] = size;
    if (order[dim] < rank) seen |= 1u << order[dim];
    if (order[dim] != dim) tensor.dim_order = static_cast<const uint8_t*>(order.bytes());
  }
  if (seen != (1u << rank) - 1) return ctx.damaged("a tensor's dim order is no permutation");
  // An empty tensor needs no memory, but kernels may loop over its nonzero dims, so limit those.
  if (product(both.first(rank)) == 0) DEPUTE_TRY(ctx.check_memory(bytes));
  tensor.rank = static_cast<int32_t>(rank);
  tensor.sizes = both.data();
  tensor.max_sizes = both.data() + rank;
  tensor.dynamic = table.get<int8_t>(schema::tensor::kDynamism) != 0;
  return {};
}

void copy_from_file(const void* source, StoredTensor& tensor) {
  int64_t strides[kMaxRank];
  if (tensor.dim_order) strides_of_order(tensor.max_shape(), tensor.dim_order, strides);
  gather(source, tensor.dim_order ? strides : nullptr, tensor.max_shape(),
         element_size(tensor.type()), tensor.data);
}

Status bind_constant(Context& ctx, const Program& program, const void* data, StoredTensor& tensor) {
  tensor.storage = StoredTensor::kConstant;
  if (tensor.dim_order || reinterpret_cast<uintptr_t>(data) % element_size(tensor.type())) {
    DEPUTE_TRY(ctx.allocate_data(tensor.max_bytes(), tensor.data));
    copy_from_file(data, tensor);
    return {};
  }
  depute_bytes bytes{data, tensor.max_bytes()};
  // These may be indices, so copy them out of a mapped file. Kernels check an index and then read
  // it again, and the file could be overwritten in between.
  if (tensor.type() == DType::kInt64 || tensor.type() == DType::kInt32) {
    DEPUTE_TRY(copy_if_mapped(ctx, bytes));
  }
  DEPUTE_TRY(program.allow_overread(ctx, bytes));
  tensor.data = const_cast<void*>(bytes.data);
  return {};
}

}  // namespace

Status ValueTable::load(Context& ctx, const Program& program, Table plan, Arena& state) {
  DEPUTE_TRY(load_arenas(ctx, plan, state));
  const auto entries = plan.vector<Table>(schema::plan::kValues);
  size_t tensor_count = 0;
  for (Table entry : entries) tensor_count += static_cast<bool>(tensor_table(entry));
  DEPUTE_TRY(ctx.allocate(entries.size(), values_));
  DEPUTE_TRY(ctx.allocate(tensor_count, tensors_));
  tensors_ = tensors_.first(0);
  for (size_t i = 0; i < entries.size(); ++i) {
    DEPUTE_TRY(load_value(ctx, program, entries[i], values_[i]));
  }
  // The initial values together must fit in the arenas. Each is copied at load, so a file with many
  // overlapping ones could make loading very slow.
  uint64_t unclaimed = 0;
  for (Arena arena : arenas_) unclaimed += arena.size();
  for (const StoredTensor& tensor : tensors_) {
    if (tensor.initial && __builtin_sub_overflow(unclaimed, tensor.max_bytes(), &unclaimed)) {
      return ctx.damaged("the mutable buffers' initial values are larger than their arenas");
    }
  }
  return program.check(ctx);
}

Status ValueTable::load_arenas(Context& ctx, Table plan, Arena& state) {
  // The mutable buffers that methods share are the named tensors in the state arena.
  bool shares_state = false;
  for (Table entry : plan.vector<Table>(schema::plan::kValues)) {
    const Table tensor = tensor_table(entry);
    shares_state |=
        !tensor.table(schema::tensor::kExtra).string(schema::extra::kName).empty() &&
        tensor.table(schema::tensor::kAllocation).get<uint32_t>(schema::allocation::kArena) ==
            schema::kStateArena;
  }
  const auto sizes = plan.vector<int64_t>(schema::plan::kArenaSizes);
  DEPUTE_TRY(ctx.allocate(sizes.size(), arenas_));
  for (size_t id = 1; id < sizes.size(); ++id) {
    if (sizes[id] < 0 || static_cast<uint64_t>(sizes[id]) > SIZE_MAX / 4) {
      return ctx.damaged("the file plans an arena of ", sizes[id], " bytes");
    }
    const size_t size = sizes[id];
    const bool shared = shares_state && id == schema::kStateArena;
    if (shared && state.data() && state.size() == size) {
      arenas_[id] = state;
      continue;
    }
    void* memory;
    DEPUTE_TRY(ctx.allocate_data(size, memory));
    arenas_[id] = {static_cast<char*>(memory), size};
    if (!shared) continue;
    state = arenas_[id];
    if (kBareMetal) continue;
    // State that is written by index, such as a KV cache, may stay mostly untouched.
    for (flat::Table op : plan.vector<flat::Table>(schema::plan::kOperators)) {
      const std::string_view name = op.string(schema::op::kName);
      if (name.rfind("aten::index_", 0) == 0) ctx.platform().expect_sparse(memory, size);
    }
  }
  return {};
}

Status ValueTable::load_value(Context& ctx, const Program& program, Table entry, Value& value) {
  namespace tags = schema::value;
  const Table body = entry.table(schema::choice::kValue);
  const uint8_t tag = entry.get<uint8_t>(schema::choice::kTag);
  switch (body ? tag : 0) {
    case tags::kNull:
      return {};
    case tags::kInt:
      value = value_of(Scalar::of_int(body.get<int64_t>(0)));
      return {};
    case tags::kBool:
      value = value_of(Scalar::of_bool(body.get<uint8_t>(0)));
      return {};
    case tags::kDouble:
      value = value_of(Scalar::of_real(body.get<double>(0)));
      return {};
    case tags::kString:
      value = {DEPUTE_STRING, static_cast<uint32_t>(body.string(0).size()), {}};
      value.as.string = body.string(0).data();
      return {};
    case tags::kTensor:
      tensors_ = {tensors_.data(), tensors_.size() + 1};
      value.kind = DEPUTE_TENSOR;
      value.as.tensor = new (&tensors_.back()) StoredTensor{};
      return load_tensor(ctx, program, body, tensors_.back());
    case tags::kDoubleList:
      return load_numbers(ctx, body.vector<double>(0), value);
    case tags::kBoolList:
      return load_numbers(ctx, body.vector<uint8_t>(0), value);
    case tags::kIntList:
      return load_references(ctx, body.vector<int64_t>(0), value);
    case tags::kTensorList:
    case tags::kOptionalTensorList:
      return load_references(ctx, body.vector<int32_t>(0), value);
  }
  return ctx.damaged("a value has the unknown kind ", tag);
}

template <class Number>
Status ValueTable::load_numbers(Context& ctx, flat::Vector<Number> numbers, Value& list) {
  Span<Value> values;
  Span<Value*> items;
  DEPUTE_TRY(ctx.allocate(numbers.size(), values));
  DEPUTE_TRY(ctx.allocate(numbers.size(), items));
  for (size_t i = 0; i < numbers.size(); ++i) {
    values[i] = value_of(std::is_same_v<Number, double> ? Scalar::of_real(numbers[i])
                                                        : Scalar::of_bool(numbers[i]));
    items[i] = &values[i];
  }
  list = {DEPUTE_LIST, static_cast<uint32_t>(items.size()), {}};
  list.as.items = items.data();
  return {};
}

template <class Index>
Status ValueTable::load_references(Context& ctx, flat::Vector<Index> indices, Value& list) {
  Span<Value*> items;
  DEPUTE_TRY(ctx.allocate(indices.size(), items));
  for (size_t i = 0; i < indices.size(); ++i) {
    items[i] = &none_;
    if (indices[i] != -1) DEPUTE_TRY(at(ctx, indices[i], items[i]));
  }
  list = {DEPUTE_LIST, static_cast<uint32_t>(items.size()), {}};
  list.as.items = items.data();
  return {};
}

Status ValueTable::load_tensor(Context& ctx, const Program& program, Table table,
                               StoredTensor& tensor) {
  DEPUTE_TRY(load_shape(ctx, table, tensor));
  const size_t size = tensor.max_bytes();
  const Table allocation = table.table(schema::tensor::kAllocation);
  const Table extra = table.table(schema::tensor::kExtra);
  const uint32_t index = table.get<uint32_t>(schema::tensor::kData);

  const void* source = nullptr;
  if (extra.get<int8_t>(schema::extra::kExternal)) {
    const std::string_view name = extra.string(schema::extra::kName);
    depute_bytes bytes;
    DEPUTE_TRY(program.named_data(ctx, name, bytes));
    if (bytes.size != size) {
      return ctx.damaged("the weights file has ", bytes.size, " bytes for \"", name, "\", not ",
                         size, "; give the one saved with this program");
    }
    source = bytes.data;
  } else if (index && allocation) {
    const uint64_t segment = extra.get<uint64_t>(schema::extra::kMutableSegment);
    DEPUTE_TRY(program.initial_value(ctx, segment, index, size, source));
  } else if (index && size) {
    DEPUTE_TRY(program.constant(ctx, index, size, source));
  }
  if (!allocation)
    return source ? bind_constant(ctx, program, source, tensor) : ctx.check_memory(size);

  const uint32_t id = allocation.get<uint32_t>(schema::allocation::kArena);
  const uint64_t offset = allocation.get<uint32_t>(schema::allocation::kOffsetLow) |
                          uint64_t{allocation.get<uint32_t>(schema::allocation::kOffsetHigh)} << 32;
  if (id == 0 || id >= arenas_.size() || offset > arenas_[id].size() ||
      size > arenas_[id].size() - offset || offset % element_size(tensor.type())) {
    return ctx.damaged("a tensor of ", size, " bytes at ", offset, " does not fit arena ", id);
  }
  tensor.storage = StoredTensor::kPlanned;
  tensor.data = arenas_[id].data() + offset;
  tensor.capacity = size;
  tensor.initial = source;
  return {};
}

Status ValueTable::at(Context& ctx, int64_t index, Value*& value) const {
  if (index < 0 || static_cast<uint64_t>(index) >= values_.size()) {
    return ctx.damaged("value ", index, " is named, but there are ", values_.size());
  }
  value = &values_[index];
  return {};
}

Status ValueTable::at(Context& ctx, flat::Vector<int32_t> indices, Values& values) const {
  Span<Value*> found;
  DEPUTE_TRY(ctx.allocate(indices.size(), found));
  for (size_t i = 0; i < indices.size(); ++i) DEPUTE_TRY(at(ctx, indices[i], found[i]));
  values = found;
  return {};
}

bool ValueTable::owns(const void* data) const {
  for (Arena arena : arenas_) {
    const uintptr_t start = reinterpret_cast<uintptr_t>(arena.data());
    if (reinterpret_cast<uintptr_t>(data) - start < arena.size()) return true;
  }
  return false;
}

bool ValueTable::is_state(const void* data) const {
  if (arenas_.size() <= schema::kStateArena) return false;
  const Arena arena = arenas_[schema::kStateArena];
  return reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(arena.data()) <
         arena.size();
}

void ValueTable::clear(size_t first) {
  for (size_t id = first; id < arenas_.size(); ++id) {
    std::memset(arenas_[id].data(), 0, arenas_[id].size());
  }
}

Status ValueTable::take_snapshot(Context& ctx) {
  DEPUTE_TRY(ctx.allocate(values_.size(), snapshot_));
  std::copy(values_.begin(), values_.end(), snapshot_.begin());
  return {};
}

void ValueTable::roll_back() { std::copy(snapshot_.begin(), snapshot_.end(), values_.begin()); }

void ValueTable::set_initial_values() {
  for (StoredTensor& tensor : tensors_) {
    if (tensor.initial) copy_from_file(tensor.initial, tensor);
  }
}

}  // namespace depute
