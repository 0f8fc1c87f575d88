// embedding_bag: reduces each bag (a group of rows of an embedding table) by sum, mean or max.
#include "kernels/support/staging.hpp"

namespace depute {
namespace {

enum Mode : int64_t { kSum, kMean, kMax };

// The outputs after `out` are for the backward pass. Their sizes follow PyTorch's meta function,
// which leaves `bag_of` (PyTorch's offset2bag) empty when the backward pass does not need it.
template <bool ForwardOnly>
Status embedding_bag(Context& ctx, const Tensor& weight, const Tensor& indices,
                     const Tensor& offsets, Ignored /*scale_grad_by_freq*/, int64_t mode,
                     Ignored /*sparse*/, const Tensor* factors, bool has_last_offset,
                     int64_t padding, Tensor& out, Tensor& bag_of, Tensor& bag_sizes,
                     Tensor& largest) {
  DEPUTE_CHECK(ctx,
               weight.rank == 2 && indices.rank == 1 && offsets.rank == 1 &&
                   offsets.size(0) >= has_last_offset &&
                   (!factors || factors->shape() == indices.shape()),
               "the weight ", weight.shape(), ", indices ", indices.shape(), " and offsets ",
               offsets.shape(), " must be a matrix and two lists, with one factor for each index");
  DEPUTE_CHECK(ctx, mode >= kSum && mode <= kMax, "the mode is ", mode, "; it must be 0, 1 or 2");
  const int64_t count = indices.size(0), bags = offsets.size(0) - has_last_offset;
  const int64_t width = weight.size(1);
  Staging<int64_t> integers(ctx);
  const int64_t *rows = integers.read(indices), *starts = integers.read(offsets);
  const Ints listed{ForwardOnly ? offsets.size(0) : bags};
  int64_t* owners = integers.write(bag_of, Ints{bag_of.capacity ? count : 0});
  int64_t* sizes = integers.write(bag_sizes, listed);
  int64_t* winners = integers.write(largest, mode == kMax ? Ints{bags, width} : Ints{bags});
  DEPUTE_TRY(integers.status());
  for (int64_t i = 0; i < offsets.size(0); ++i) {
    DEPUTE_CHECK(ctx, starts[i] >= (i ? starts[i - 1] : 0) && starts[i] <= (i ? count : 0),
                 "offset ", i, " is ", starts[i], "; offsets must rise from 0 to at most ", count);
  }
  for (int64_t i = 0; i < count; ++i) {
    DEPUTE_CHECK(ctx, rows[i] >= 0 && rows[i] < weight.size(0), "the index ", rows[i],
                 " is out of range for ", weight.size(0), " embeddings");
  }
  std::fill_n(owners, bag_of.numel(), 0);
  std::fill_n(sizes, bag_sizes.numel(), 0);
  std::fill_n(winners, largest.numel(), 0);

  DEPUTE_TRY(in_floating(ctx, weight.type(), [&](auto& io) -> Status {
    const auto* factor = io.read(factors);
    auto *y = io.write(out, Ints{bags, width}), *lines = io.scratch({io.threads(), width});
    DEPUTE_TRY(io.status());
    using T = std::decay_t<decltype(*y)>;
    const auto run = [&](int64_t begin, int64_t end, size_t thread) {
      for (int64_t bag = begin; bag < end; ++bag) {
        T *total = y + bag * width, *line = lines + thread * width;
        std::fill_n(total, width, 0);
        const int64_t last = bag + 1 < offsets.size(0) ? starts[bag + 1] : count;
        for (int64_t i = starts[bag]; i < last; ++i) {
          if (bag_of.capacity) owners[i] = bag;
          if (rows[i] == padding) continue;
          // Convert one row at a time, as converting the whole table would cost more than the op.
          convert(weight.as<char>() + rows[i] * width * element_size(weight.type()), weight.type(),
                  line, dtype_of<T>(), width);
          const bool first = sizes[bag]++ == 0;
          const T times = factor ? factor[i] : 1;
          for (int64_t j = 0; mode != kMax && j < width; ++j) total[j] += times * line[j];
          for (int64_t j = 0; mode == kMax && j < width; ++j) {
            if (first || line[j] > total[j]) total[j] = line[j], winners[bag * width + j] = rows[i];
          }
        }
        for (int64_t j = 0; mode == kMean && sizes[bag] && j < width; ++j) total[j] /= sizes[bag];
      }
    };
    cancellable_for(ctx, bags, grain_for(width * (count + 1.0) / (bags + 1)), run);
    return {};
  }));
  return integers.finish();
}

constexpr Kernel kKernels[] = {
    kernel<embedding_bag<false>>("aten::_embedding_bag.out"),
    kernel<embedding_bag<true>>("aten::_embedding_bag_forward_only.out"),
};

}  // namespace

Span<const Kernel> embedding_bag_kernels() { return kKernels; }

}  // namespace depute
