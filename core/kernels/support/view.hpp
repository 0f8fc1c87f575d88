// Strided views of tensors, and the one copy loop behind every kernel that moves data.
#pragma once

#include "kernels/support/dims.hpp"
#include "kernels/support/dtype.hpp"

namespace depute {

// A strided view. Its methods do not check their arguments, so a kernel must check them first.
struct View {
  View() = default;
  View(const void* memory, DType dtype, Sizes shape);  // dense
  View(const Tensor& tensor) : View(tensor.data, tensor.type(), tensor.shape()) {}

  int64_t rank() const { return sizes.size(); }
  template <class T>
  T* first() const {
    return static_cast<T*>(data) + offset;
  }

  View& narrow(int64_t dim, int64_t start, int64_t length, int64_t step = 1) {
    offset += start * strides[dim];
    sizes[dim] = length;
    strides[dim] *= step;
    return *this;
  }
  View& select(int64_t dim, int64_t index) {
    offset += index * strides[dim];
    sizes = spliced(sizes, dim, 1);
    strides = spliced(strides, dim, 1);
    return *this;
  }
  View& append(int64_t size, int64_t stride) {
    sizes.push_back(size);
    strides.push_back(stride);
    return *this;
  }
  // Returns a 0-d view of this view's first element, to which dims can be appended.
  View origin() const {
    View view(data, type, {});
    view.offset = offset;
    return view;
  }
  Status expand(Context& ctx, Sizes shape);

  void* data;
  DType type;
  int64_t offset = 0;  // in elements, as are the strides
  Ints sizes, strides;
};

// Copies between two views of the same sizes and dtype. The copy is tiled and threaded.
void copy_view(Context& ctx, const View& to, const View& from);

// Like `copy_view`, but first checks that the sizes and dtypes match.
Status assign(Context& ctx, const View& to, const View& from);

// Copies the view to `out`, resized to `shape`, which must have as many elements as the view.
Status materialize(Context& ctx, const View& view, Sizes shape, Tensor& out);
inline Status materialize(Context& ctx, const View& view, Tensor& out) {
  return materialize(ctx, view, view.sizes, out);
}

// Converts elements between dtypes in parallel, giving each thread at least `grain` of them.
void convert_all(Context& ctx, const void* from, DType from_type, void* to, DType to_type,
                 int64_t count, int64_t grain = 2 * kGrain);

// Resizes `out` like `in`, and copies or converts into it. If they share memory, nothing is copied.
Status copy_tensor(Context& ctx, const Tensor& in, Tensor& out);

// Makes an uninitialized tensor in scratch memory, which is valid until the kernel returns.
Status scratch_tensor(Context& ctx, DType dtype, Sizes shape, Tensor& tensor);

// These replace `tensor` with a copy in scratch memory, unless its dtype or shape already matches.
Status cast_to(Context& ctx, DType dtype, Tensor& tensor);
Status expand_to(Context& ctx, Sizes shape, Tensor& tensor);

// Resizes `out` to `sizes`, and sets each element, in order, to generate(index) cast to its dtype.
template <class Generate>
Status generate_into(Context& ctx, Sizes sizes, Generate generate, Tensor& out) {
  using T = decltype(generate(0));
  DEPUTE_TRY(ctx.resize(out, sizes));
  constexpr int64_t kBlock = 128;
  T block[kBlock];
  for (int64_t done = 0, count = out.numel(); done < count; done += kBlock) {
    const int64_t length = std::min(kBlock, count - done);
    for (int64_t i = 0; i < length; ++i) block[i] = generate(done + i);
    convert(block, dtype_of<T>(), out.as<char>() + done * element_size(out.type()), out.type(),
            length);
  }
  return {};
}

// A scalar converted to one element of a dtype, which `repeated` broadcasts to any shape.
class Element {
 public:
  Element(Scalar value, DType dtype);
  View repeated(Sizes shape) const;

 private:
  uint64_t bits_ = 0;
  DType type_;
};

inline void fill_view(Context& ctx, const View& to, Scalar value) {
  copy_view(ctx, to, Element(value, to.type).repeated(to.sizes));
}

}  // namespace depute
