#include "kernels/support/windows.hpp"

namespace depute {
namespace {

constexpr int64_t kLargestArgument = INT32_MAX;

Status check_list(Context& ctx, const char* name, Sizes list, size_t dims, int64_t least) {
  bool valid = list.size() <= 1 || list.size() == dims;
  for (int64_t item : list) valid &= item >= least && item <= kLargestArgument;
  DEPUTE_CHECK(ctx, valid, "the ", name, " is ", list, "; it must have 1 or ", dims, " items from ",
               least, " to ", kLargestArgument);
  return {};
}

// Most copies here are short, so use overlapping moves of a fixed size instead of calling memcpy.
template <class T>
void copy_short(const T* from, T* to, int64_t count) {
  constexpr int64_t kChunk = 4;
  if (count < kChunk) {
    to[0] = from[0], to[count / 2] = from[count / 2], to[count - 1] = from[count - 1];
    return;
  }
  for (int64_t i = 0; i < count; i += kChunk) {
    const int64_t at = std::min(i, count - kChunk);
    std::memcpy(to + at, from + at, kChunk * sizeof(T));
  }
}

}  // namespace

Status Windows::describe(Context& ctx, size_t spatial_dims, const WindowArguments& arguments) {
  dims = spatial_dims;
  DEPUTE_CHECK(ctx, dims >= 1 && dims <= 3, "there are ", dims,
               " spatial dimensions; there must be 1 to 3");
  DEPUTE_TRY(check_list(ctx, "kernel size", arguments.taps, dims, 1));
  DEPUTE_TRY(check_list(ctx, "stride", arguments.stride, dims, 1));
  DEPUTE_TRY(check_list(ctx, "padding", arguments.padding, dims, 0));
  DEPUTE_TRY(check_list(ctx, "dilation", arguments.dilation, dims, 1));
  for (size_t dim = 0; dim < dims; ++dim) {
    WindowAxis& axis = (*this)[dim];
    axis.taps = item_or(arguments.taps, dim, 1);
    axis.stride = item_or(arguments.stride, dim, 1);
    axis.padding = item_or(arguments.padding, dim, 0);
    axis.dilation = item_or(arguments.dilation, dim, 1);
  }
  return {};
}

Status Windows::slide(Context& ctx, Sizes sizes, bool ceil_mode) {
  for (size_t dim = 0; dim < dims; ++dim) {
    WindowAxis& axis = (*this)[dim];
    axis.size = sizes[sizes.size() - dims + dim];
    DEPUTE_CHECK(ctx, axis.size >= 0 && axis.size <= INT64_MAX / 4, "the sizes ", sizes,
                 " are out of range");
    const int64_t slack =
        axis.size + 2 * axis.padding - axis.span() + (ceil_mode ? axis.stride - 1 : 0);
    DEPUTE_CHECK(ctx, slack >= 0, "a window that spans ", axis.span(), " does not fit in the size ",
                 axis.size, " of ", sizes, " with a padding of ", axis.padding);
    axis.windows = slack / axis.stride + 1;
    if (ceil_mode && axis.position(axis.windows - 1, 0) >= axis.size) --axis.windows;
  }
  return {};
}

Ints Windows::shape(Ints front, int64_t WindowAxis::* field) {
  for (size_t dim = 0; dim < dims; ++dim) front.push_back((*this)[dim].*field);
  return front;
}

// Finds the segments of consecutive windows whose `tap` reads the input and not the padding. For
// each, calls body(offset in the im2col row, offset in the input channel, length).
template <class Body>
void WindowRun::each_segment(int64_t tap, const Body& body) const {
  const WindowAxis &z = windows_.z, &y = windows_.y, &x = windows_.x;
  const int64_t tap_y = tap / x.taps % y.taps, tap_z = tap / x.taps / y.taps;
  const int64_t shift = x.position(0, tap % x.taps);
  const int64_t lowest = ceil_div(-shift, x.stride), beyond = ceil_div(x.size - shift, x.stride);
  int64_t column = first_ % x.windows, row = first_ / x.windows % y.windows;
  int64_t layer = first_ / x.windows / y.windows;
  for (int64_t done = 0; done < count_; column = 0) {
    const int64_t length = std::min(x.windows - column, count_ - done);
    const int64_t at_y = y.position(row, tap_y), at_z = z.position(layer, tap_z);
    const int64_t begin = std::max(column, lowest), end = std::min(column + length, beyond);
    if (begin < end && y.holds(at_y) && z.holds(at_z)) {
      body(done + begin - column, (at_z * y.size + at_y) * x.size + begin * x.stride + shift,
           end - begin);
    }
    done += length;
    if (++row == y.windows) row = 0, ++layer;
  }
}

template <class T>
void WindowRun::im2col(int64_t tap, const T* planes, int64_t count, T* lines,
                       int64_t line_stride) const {
  const int64_t plane_size = windows_.size(), stride = windows_.x.stride;
  int64_t filled = 0;
  const auto pad_up_to = [&](int64_t end) {
    for (; filled < end; ++filled) {
      for (int64_t i = 0; i < count; ++i) lines[i * line_stride + filled] = 0;
    }
  };
  each_segment(tap, [&](int64_t at, int64_t source, int64_t length) {
    pad_up_to(at);
    filled = at + length;
    for (int64_t i = 0; i < count; ++i) {
      const T* __restrict from = planes + i * plane_size + source;
      T* __restrict to = lines + i * line_stride + at;
      if (stride == 1) {
        copy_short(from, to, length);
      } else if (stride == 2) {
        for (int64_t j = 0; j < length; ++j) to[j] = from[2 * j];
      } else {
        for (int64_t j = 0; j < length; ++j) to[j] = from[j * stride];
      }
    }
  });
  pad_up_to(count_);
}

template <class T>
void WindowRun::col2im(int64_t tap, const T* lines, int64_t line_stride, int64_t count,
                       T* planes) const {
  const int64_t plane_size = windows_.size(), stride = windows_.x.stride;
  each_segment(tap, [&](int64_t at, int64_t target, int64_t length) {
    for (int64_t i = 0; i < count; ++i) {
      const T* __restrict from = lines + i * line_stride + at;
      T* __restrict to = planes + i * plane_size + target;
      for (int64_t j = 0; j < length; ++j) to[j * stride] += from[j];
    }
  });
}

#define DEPUTE_INSTANTIATE(T)                                                     \
  template void WindowRun::im2col(int64_t, const T*, int64_t, T*, int64_t) const; \
  template void WindowRun::col2im(int64_t, const T*, int64_t, int64_t, T*) const
DEPUTE_INSTANTIATE(float);
DEPUTE_INSTANTIATE(double);
DEPUTE_INSTANTIATE(int64_t);
#undef DEPUTE_INSTANTIATE

}  // namespace depute
