// im2col and col2im, which are torch.nn.functional's unfold and fold.
#include "kernels/support/batches.hpp"
#include "kernels/support/windows.hpp"

namespace depute {
namespace {

// Calls body(windows, tap, image offset, plane count, row offset) for the im2col matrix's rows.
// There is a row for each plane (one channel of one image) and each tap (one position in the
// window). A call covers several planes, which share the work of finding where the tap is inside
// the image. That work can cost more than copying one row.
template <class Body>
void each_line(Context& ctx, const Windows& w, int64_t planes, const Body& body) {
  constexpr int64_t kPlanes = 8;
  const WindowRun run(w, 0, w.count());
  const auto lines_of = [&](int64_t begin, int64_t end, size_t) {
    for (int64_t plane = begin; plane < end; plane += kPlanes) {
      for (int64_t tap = 0; tap < w.taps(); ++tap) {
        body(run, tap, plane * w.size(), std::min(kPlanes, end - plane),
             (plane * w.taps() + tap) * w.count());
      }
    }
  };
  ctx.parallel_for(planes, grain_for(w.taps() * w.count()), lines_of);
}

Status im2col(Context& ctx, const Tensor& in, const Ints& taps, const Ints& dilation,
              const Ints& padding, const Ints& stride, Tensor& out) {
  DEPUTE_CHECK(ctx, in.rank == 3 || in.rank == 4, "the input is ", in.shape(),
               "; it must have 3 or 4 dimensions");
  Windows w;
  DEPUTE_TRY(w.describe(ctx, 2, {taps, stride, padding, dilation}));
  DEPUTE_TRY(w.slide(ctx, in.shape()));
  DEPUTE_CHECK(ctx, 1.0 * in.size(-3) * w.taps() * w.y.windows * w.x.windows < 0x1p62, "unfolding ",
               in.shape(), " by ", Sizes(taps), " gives too many elements");
  Ints sizes = leading(in.shape(), 3);
  sizes.push_back(in.size(-3) * w.taps());
  sizes.push_back(w.count());
  return in_numeric(ctx, in.type(), [&](auto& io) -> Status {
    const auto* x = io.read(in);
    auto* y = io.write(out, sizes);
    DEPUTE_TRY(io.status());
    each_line(ctx, w, product(leading(in.shape(), 2)),
              [&](const WindowRun& run, int64_t tap, int64_t plane, int64_t count, int64_t line) {
                run.im2col(tap, x + plane, count, y + line, w.taps() * w.count());
              });
    return {};
  });
}

Status col2im(Context& ctx, const Tensor& in, const Ints& image, const Ints& taps,
              const Ints& dilation, const Ints& padding, const Ints& stride, Tensor& out) {
  DEPUTE_CHECK(ctx, (in.rank == 2 || in.rank == 3) && image.size() == 2, "cannot fold ", in.shape(),
               " to ", Sizes(image), "; that takes 2 or 3 dimensions, and gives 2");
  Windows w;
  DEPUTE_TRY(w.describe(ctx, 2, {taps, stride, padding, dilation}));
  DEPUTE_TRY(w.slide(ctx, image));
  DEPUTE_CHECK(ctx, in.size(-2) % w.taps() == 0 && 1.0 * w.y.windows * w.x.windows == in.size(-1),
               "the input is ", in.shape(), ", but there are ", w.y.windows, " by ", w.x.windows,
               " windows of ", w.taps(), " taps");
  Ints front = leading(in.shape(), 2);
  front.push_back(in.size(-2) / w.taps());
  return in_numeric(ctx, in.type(), [&](auto& io) -> Status {
    const auto* x = io.read(in);
    auto* y = io.write(out, w.shape(front, &WindowAxis::size));
    DEPUTE_TRY(io.status());
    std::fill_n(y, out.numel(), 0);
    each_line(ctx, w, product(front),
              [&](const WindowRun& run, int64_t tap, int64_t plane, int64_t count, int64_t line) {
                run.col2im(tap, x + line, w.taps() * w.count(), count, y + plane);
              });
    return {};
  });
}

constexpr Kernel kKernels[] = {kernel<im2col>("aten::im2col.out"),
                               kernel<col2im>("aten::col2im.out")};

}  // namespace

Span<const Kernel> patches_kernels() { return kKernels; }

}  // namespace depute
