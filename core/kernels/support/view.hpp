// Strided views of tensors, and the one copy loop behind every kernel that moves data.
#pragma once

#include "kernels/support/dims.hpp"
#include "kernels/support/dtype.hpp"

namespace depute {

// Its methods trust their arguments: the kernel checks them first.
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
  // The same first element, with no dims yet.
  View origin() const {
    View view(data, type, {});
    view.offset = offset;
    return view;
  }
  // Broadcasts to `shape`, or fails.
  Status expand(Context& ctx, Sizes shape);

  void* data;
  DType type;
  int64_t offset = 0;  // in elements, as are the strides
  Ints sizes, strides;
};

// The two have the same sizes and dtype. Blocked and threaded.
void copy_view(Context& ctx, const View& to, const View& from);

// The same, after checking that they do.
Status assign(Context& ctx, const View& to, const View& from);

// Gives `out` the view's elements, with the sizes `shape`, whose product must be the view's.
Status materialize(Context& ctx, const View& view, Sizes shape, Tensor& out);
inline Status materialize(Context& ctx, const View& view, Tensor& out) {
  return materialize(ctx, view, view.sizes, out);
}

// `convert`, threaded.
void convert_all(Context& ctx, const void* from, DType from_type, void* to, DType to_type,
                 int64_t count);

// Gives `out` the sizes and the converted elements of `in`. Free if they share their memory.
Status copy_tensor(Context& ctx, const Tensor& in, Tensor& out);

// An uninitialized tensor that lasts until the instruction ends.
Status scratch_tensor(Context& ctx, DType dtype, Sizes shape, Tensor& tensor);

// These replace `tensor` with a copy in scratch memory, unless it is already as asked.
Status cast_to(Context& ctx, DType dtype, Tensor& tensor);
Status expand_to(Context& ctx, Sizes shape, Tensor& tensor);

// A number as one element of a dtype.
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
