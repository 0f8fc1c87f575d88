// ValueTable: all the values of one method, with each tensor bound to the file or to an arena.
#pragma once

#include "runtime/loader/program.hpp"

namespace depute {

// A Tensor with what the file declares about it. Every Tensor in a method is a StoredTensor.
struct StoredTensor : Tensor {
  // Where the data is: in the file, in an arena, not yet assigned, or in another tensor.
  enum Storage : uint8_t { kConstant, kPlanned, kUnbound, kView };

  Storage storage = kUnbound;
  bool is_input = false;
  const int64_t* max_sizes = nullptr;
  // Null if row-major. The runtime keeps the data row-major, but delegates expect this order.
  const uint8_t* dim_order = nullptr;
  // A mutable buffer's initial value, laid out in `dim_order`.
  const void* initial = nullptr;

  Sizes max_shape() const { return {max_sizes, static_cast<size_t>(rank)}; }
  size_t max_bytes() const { return product(max_shape()) * element_size(type()); }
};

inline StoredTensor& stored(const Value& value) {
  return static_cast<StoredTensor&>(tensor_of(value));
}

using Arena = Span<char>;

class ValueTable {
 public:
  // `state` is the arena of mutable buffers that methods share. The first to need it allocates it.
  Status load(Context& ctx, const Program& program, flat::Table plan, Arena& state);

  Status at(Context& ctx, int64_t index, Value*& value) const;
  Status at(Context& ctx, flat::Vector<int32_t> indices, Values& values) const;
  Span<StoredTensor> tensors() const { return tensors_; }
  bool owns(const void* data) const;
  // Whether `data` is in the arena of the mutable buffers.
  bool is_state(const void* data) const;

  // Zeroes the arenas from index `first` on. This also erases the state that methods share.
  void clear(size_t first);
  void set_initial_values();

  // `roll_back` restores the values to the snapshot. A loop that ExecuTorch exported resets its
  // counter only when it ends, so a run that fails inside the loop must be rolled back.
  Status take_snapshot(Context& ctx);
  void roll_back();

 private:
  Status load_arenas(Context& ctx, flat::Table plan, Arena& state);
  Status load_value(Context& ctx, const Program& program, flat::Table entry, Value& value);
  Status load_tensor(Context& ctx, const Program& program, flat::Table table, StoredTensor& tensor);
  template <class Number>
  Status load_numbers(Context& ctx, flat::Vector<Number> numbers, Value& list);
  template <class Index>
  Status load_references(Context& ctx, flat::Vector<Index> indices, Value& list);

  Span<Arena> arenas_;
  Span<Value> values_, snapshot_;
  Span<StoredTensor> tensors_;
  Value none_{};
};

}  // namespace depute
