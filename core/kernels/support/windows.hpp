// The geometry of the windows that convolutions and pools slide over their input, and im2col.
#pragma once

#include "kernels/support/staging.hpp"

namespace depute {

// One spatial axis. A tap is one position of the filter, so `taps` is the kernel size. Tap t of
// window w reads the input at w * stride + t * dilation - padding.
struct WindowAxis {
  int64_t size = 1, windows = 1, taps = 1, stride = 1, padding = 0, dilation = 1;

  int64_t span() const { return (taps - 1) * dilation + 1; }
  int64_t position(int64_t window, int64_t tap) const {
    return window * stride + tap * dilation - padding;
  }
  bool holds(int64_t position) const { return position >= 0 && position < size; }
};

// A list with one item applies to all dimensions, and an empty one leaves the default.
struct WindowArguments {
  Sizes taps, stride, padding, dilation;
};

// There are always three axes. An op with fewer has leading axes of size 1.
struct Windows {
  size_t dims = 0;
  WindowAxis z, y, x;

  // Indexes the axes that the op really has, from 0 to `dims - 1`.
  WindowAxis& operator[](size_t dim) { return dim + 1 == dims ? x : dim + 2 == dims ? y : z; }
  int64_t size() const { return z.size * y.size * x.size; }
  int64_t count() const { return z.windows * y.windows * x.windows; }
  int64_t taps() const { return z.taps * y.taps * x.taps; }

  // Stores the arguments, after checking that they are small enough for no position to overflow.
  Status describe(Context& ctx, size_t spatial_dims, const WindowArguments& arguments);
  // Sets each axis's input size from the last `dims` of `sizes`, and counts the windows that fit.
  Status slide(Context& ctx, Sizes sizes, bool ceil_mode = false);
  // Returns `front`, followed by this field of each of the op's axes.
  Ints shape(Ints front, int64_t WindowAxis::* field);
};

inline int64_t item_or(Sizes list, size_t dim, int64_t otherwise) {
  return list.empty() ? otherwise : list[list.size() == 1 ? 0 : dim];
}

// im2col and col2im for `count` consecutive windows. A plane is one channel of the input. A line is
// part of a row of the im2col matrix: what one tap reads from one plane, for each of the windows.
class WindowRun {
 public:
  WindowRun(const Windows& windows, int64_t first, int64_t count)
      : windows_(windows), first_(first), count_(count) {}

  // Fills `count` lines, `line_stride` apart, from as many planes. Padding reads as zero.
  template <class T>
  void im2col(int64_t tap, const T* planes, int64_t count, T* lines, int64_t line_stride) const;
  // Adds `count` lines back into as many planes.
  template <class T>
  void col2im(int64_t tap, const T* lines, int64_t line_stride, int64_t count, T* planes) const;

 private:
  template <class Body>
  void each_segment(int64_t tap, const Body& body) const;

  const Windows& windows_;
  int64_t first_, count_;
};

}  // namespace depute
