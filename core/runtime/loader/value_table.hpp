// A method's table of values, each tensor bound to the file or to planned memory.
#pragma once

#include "runtime/loader/program.hpp"

namespace depute {

// A tensor with what the file says of it. Every Tensor in a method is one.
struct StoredTensor : Tensor {
  enum Home : uint8_t { kConstant, kPlanned, kUnbound, kView };

  Home home = kUnbound;
  bool is_input = false;
  const int64_t* max_sizes = nullptr;
  // Null if row-major. The data is row-major anyway, but delegates were compiled for this order.
  const uint8_t* dim_order = nullptr;
  // A mutable buffer's first value, in that order.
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
  // `state` is the arena that methods share, or empty if none has needed it yet.
  Status load(Context& ctx, const Program& program, flat::Table plan, Arena& state);

  Status at(Context& ctx, int64_t index, Value*& value) const;
  Status at(Context& ctx, flat::Vector<int32_t> indices, Values& values) const;
  Span<StoredTensor> tensors() const { return tensors_; }
  bool owns(const void* data) const;

  // Zeroes the arenas from `first` on. Other methods' initial values may be among them.
  void clear(size_t first);
  void set_initial_values();

  // ExecuTorch's loops set their counters back only as they end, which a failed run never reaches.
  Status remember(Context& ctx);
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
  Span<Value> values_, remembered_;
  Span<StoredTensor> tensors_;
  Value none_{};
};

}  // namespace depute
