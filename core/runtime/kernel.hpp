// How a C++ function becomes a kernel.
//
//   Status leaky_relu(Context& ctx, const Tensor& in, Scalar slope, Tensor& out);
//   constexpr Kernel kKernels[] = {kernel<leaky_relu>("aten::leaky_relu.out", kInPlace)};
//
// The parameters follow the schema of the op's out variant: every argument, then the outputs. The
// runtime checks that each is of the right kind (tensor, int, list, ...) before the call. The
// kernel must check dtypes, sizes and values itself.
#pragma once

#include <optional>
#include <utility>

#include "runtime/context.hpp"
#include "runtime/selective_build.hpp"

namespace depute {

// What the exporter may assume of a kernel.
enum KernelTrait : uint32_t {
  // The output may share the first argument's memory, if their dtypes and sizes are equal.
  kInPlace = 1,
  // The kernel handles complex tensors. Without this trait, export refuses them.
  kComplex = 2,
  // The kernel is optimized, so export does not decompose the op for a CPU backend.
  kFast = 4,
  // The kernel points its output at its input's memory, and copies nothing.
  kView = 8,
};

struct Kernel {
  const char* name;
  Status (*run)(Context&, Values);
  uint16_t traits;
  // The outputs are the arguments in [first_output, end).
  uint8_t first_output, end;
};

// Fails if an output overlaps another argument, unless the kernel is written to work in place. A
// kernel may check an index and use it later, so writing an output must not change an input.
Status check_overlaps(Context& ctx, const Kernel& kernel, Values args);

// The built-in kernels. A family is the table of kernels of one source file.
using KernelFamily = Span<const Kernel> (*)();
Span<const KernelFamily> portable_kernels();

// Up to kCapacity integers, held by value: a shape, or an `int[]` argument.
class Ints {
 public:
  static constexpr size_t kCapacity = 2 * kMaxRank;

  Ints() = default;
  Ints(Sizes sizes) {
    for (int64_t size : sizes) push_back(size);
  }
  Ints(std::initializer_list<int64_t> items) : Ints(Sizes(items.begin(), items.size())) {}
  operator Sizes() const { return {items_, size_}; }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t& operator[](size_t index) { return items_[index]; }
  int64_t operator[](size_t index) const { return items_[index]; }
  int64_t back() const { return items_[size_ - 1]; }
  const int64_t* begin() const { return items_; }
  const int64_t* end() const { return items_ + size_; }
  // Items past the capacity are dropped. That is safe, because a shape that long exceeds kMaxRank,
  // and `Context::resize` refuses it.
  void push_back(int64_t item) {
    if (size_ < kCapacity) items_[size_++] = item;
  }

 private:
  int64_t items_[kCapacity];
  size_t size_ = 0;
};

// Unbox<T> checks and converts a Value to a kernel's parameter of type T. `std::optional<T>` stands
// for the schema's `T?`.
template <class T>
struct Unbox;

// A list argument of any length: List<const Tensor&>, List<const Tensor*>, List<double>, ...
template <class T>
class List {
 public:
  explicit List(Values items) : items_(items) {}
  size_t size() const { return items_.size(); }
  bool empty() const { return items_.empty(); }
  T operator[](size_t index) const { return Unbox<T>::get(*items_[index]); }

  struct Iterator {
    Value* const* item;
    T operator*() const { return Unbox<T>::get(**item); }
    void operator++() { ++item; }
    bool operator!=(Iterator other) const { return item != other.item; }
  };
  Iterator begin() const { return {items_.begin()}; }
  Iterator end() const { return {items_.end()}; }

 private:
  Values items_;
};

using In = const Tensor&;

// An argument that the kernel does not use, such as a layout, device or memory format.
struct Ignored {};

#define DEPUTE_UNBOX(Type, accepted, ...)                                  \
  template <>                                                              \
  struct Unbox<Type> {                                                     \
    static bool fits([[maybe_unused]] const Value& v) { return accepted; } \
    static Type get([[maybe_unused]] Value& v) { return __VA_ARGS__; }     \
  }
DEPUTE_UNBOX(Ignored, true, {});
DEPUTE_UNBOX(const Tensor&, v.kind == DEPUTE_TENSOR, tensor_of(v));
DEPUTE_UNBOX(Tensor&, v.kind == DEPUTE_TENSOR, tensor_of(v));
// An optional input, the schema's `Tensor?`.
DEPUTE_UNBOX(const Tensor*, v.kind == DEPUTE_TENSOR || v.kind == DEPUTE_NONE,
             v.kind == DEPUTE_NONE ? nullptr : &tensor_of(v));
// An output that may be left out.
DEPUTE_UNBOX(Tensor*, v.kind == DEPUTE_TENSOR || v.kind == DEPUTE_NONE,
             v.kind == DEPUTE_NONE ? nullptr : &tensor_of(v));
DEPUTE_UNBOX(Scalar, is_number(v), scalar_of(v));
DEPUTE_UNBOX(double, is_number(v), scalar_of(v).real);
DEPUTE_UNBOX(int64_t, v.kind == DEPUTE_INT || v.kind == DEPUTE_BOOLEAN, v.as.integer);
DEPUTE_UNBOX(bool, v.kind == DEPUTE_INT || v.kind == DEPUTE_BOOLEAN, v.as.integer != 0);
DEPUTE_UNBOX(DType, v.kind == DEPUTE_INT && element_size(static_cast<DType>(v.as.integer)),
             static_cast<DType>(v.as.integer));
DEPUTE_UNBOX(std::string_view, v.kind == DEPUTE_STRING, {v.as.string, v.length});
// An output that is a number: assign `value_of(scalar)` to it.
DEPUTE_UNBOX(Value&, is_number(v), v);
#undef DEPUTE_UNBOX

template <class T>
struct Unbox<std::optional<T>> {
  static bool fits(const Value& v) { return v.kind == DEPUTE_NONE || Unbox<T>::fits(v); }
  static std::optional<T> get(Value& v) {
    if (v.kind == DEPUTE_NONE) return std::nullopt;
    return Unbox<T>::get(v);
  }
};

template <class T>
struct Unbox<List<T>> {
  static bool fits(const Value& v) {
    if (v.kind != DEPUTE_LIST) return false;
    for (uint32_t i = 0; i < v.length; ++i) {
      if (!Unbox<T>::fits(*v.as.items[i])) return false;
    }
    return true;
  }
  static List<T> get(Value& v) { return List<T>({v.as.items, v.length}); }
};

template <>
struct Unbox<const Ints&> {
  static bool fits(const Value& v) {
    return Unbox<List<int64_t>>::fits(v) && v.length <= Ints::kCapacity;
  }
  static Ints get(Value& v) {
    Ints ints;
    for (int64_t item : Unbox<List<int64_t>>::get(v)) ints.push_back(item);
    return ints;
  }
};
template <>
struct Unbox<Ints> : Unbox<const Ints&> {};
template <class T>
struct Unbox<const std::optional<T>&> : Unbox<std::optional<T>> {};

namespace detail {

using Fits = bool (*)(const Value&);
Status check_arguments(Context& ctx, Values args, std::initializer_list<Fits> parameters);

template <class... P, size_t... I>
Status call(Status (*function)(Context&, P...), Context& ctx, Values args,
            std::index_sequence<I...>) {
  DEPUTE_TRY(check_arguments(ctx, args, {Unbox<P>::fits...}));
  return function(ctx, Unbox<P>::get(*args[I])...);
}

template <class... P>
constexpr auto parameter_indices(Status (*)(Context&, P...)) {
  return std::index_sequence_for<P...>();
}

template <class P>
constexpr bool kIsOutput =
    std::is_same_v<P, Tensor&> || std::is_same_v<P, Tensor*> || std::is_same_v<P, List<Tensor&>>;

template <class... P>
constexpr uint8_t first_output(Status (*)(Context&, P...)) {
  constexpr bool is_output[] = {false, kIsOutput<P>...};
  uint8_t first = sizeof...(P);
  while (is_output[first]) --first;
  return first;
}

template <auto function>
Status boxed(Context& ctx, Values args) {
  return call(function, ctx, args, parameter_indices(function));
}

}  // namespace detail

// Makes an entry for a table of kernels. If the build is limited to certain ops and this is not one
// of them, the entry is empty, so that the linker can drop the kernel's code.
template <auto function>
constexpr Kernel kernel(const char* name, uint32_t traits = 0) {
  if (!has_kernel(name)) return {};
  return {name, detail::boxed<function>, static_cast<uint16_t>(traits),
          detail::first_output(function),
          static_cast<uint8_t>(detail::parameter_indices(function).size())};
}

}  // namespace depute
