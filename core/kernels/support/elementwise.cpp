// The driver of elementwise kernels: it broadcasts and converts the operands a block at a time, and
// runs the op's inner loop on each block, in parallel.
#include "kernels/support/elementwise.hpp"

#include "kernels/support/walk.hpp"

namespace depute {
namespace {

constexpr int64_t kBlock = 1024, kOutOfCache = 1 << 20, kPrefetchDistance = 1024;
// A broadcast operand's rows are read in place if they are at least this long, or else copied.
constexpr int64_t kLongRun = 64;

Walk<1> broadcast_walk(Sizes sizes, Sizes shape) {
  Walk<1> walk;
  int64_t strides[Ints::kCapacity];
  int64_t stride = 1;
  for (size_t back = 1; back <= shape.size(); ++back) {
    const int64_t size = back <= sizes.size() ? sizes[sizes.size() - back] : 1;
    strides[shape.size() - back] = size == 1 ? 0 : stride;
    stride *= size;
  }
  for (size_t d = 0; d < shape.size(); ++d) walk.add(shape[d], {strides[d]});
  return walk;
}

// Yields one operand block by block, dense and converted to the type in which the op computes.
class Reader {
 public:
  // `buffers` holds two blocks of `block` elements.
  void start(const Operand& operand, Sizes shape, int64_t position, uint64_t* buffers,
             int64_t block) {
    operand_ = &operand;
    walk_ = broadcast_walk(operand.shape(), shape);
    cursor_.seek(walk_, position);
    buffer_ = buffers;
    spare_ = buffers + block;
    pattern_ = nullptr;
    // An operand that repeats a few values, such as a short bias, is expanded to a block only once.
    period_ = product(operand.shape());
    const bool repeats = period_ < kLongRun && walk_.rank() == 2 && walk_.inner().strides[0] == 1;
    if (period_ == 1 || repeats) pattern_ = static_cast<const char*>(read(block));
    block_ = block;
    phase_ = 0;
  }

  // Returns the length to use for the next block: `count`, or less if a shorter block lets this
  // operand be read without a copy.
  int64_t limit(int64_t count) const {
    if (pattern_) return std::min(count, block_ - phase_);
    const bool in_place = walk_.inner().strides[0] == 1 && walk_.inner().size >= kLongRun;
    return in_place ? std::min(count, cursor_.run()) : count;
  }

  const void* read(int64_t count) {
    if (pattern_ && period_ == 1) return pattern_;
    if (pattern_) {
      const int64_t phase = std::exchange(phase_, (phase_ + count) % period_);
      return pattern_ + phase * element_size(operand_->loop_type);
    }
    DType type = operand_->type();
    const void* block =
        with_width(type, [&](auto zero) { return read_dense<decltype(zero)>(count); });
    for (DType next : {operand_->common_type, operand_->loop_type}) {
      if (next == type) continue;
      void* converted = block == buffer_ ? spare_ : buffer_;
      convert(block, type, converted, next, count);
      block = converted;
      type = next;
    }
    return block;
  }

 private:
  template <class W>
  const void* read_dense(int64_t count) {
    const W* data = static_cast<const W*>(operand_->data());
    const bool dense = walk_.inner().strides[0] == 1;
    W* copied = static_cast<W*>(buffer_);
    for (int64_t done = 0; done < count;) {
      const int64_t length = std::min(count - done, cursor_.run());
      const W* from = data + cursor_.offsets[0];
      cursor_.advance(length);
      if (dense && length == count) return from;
      if (dense) {
        std::copy_n(from, length, copied + done);
      } else {
        std::fill_n(copied + done, length, W{*from});
      }
      done += length;
    }
    return copied;
  }

  const Operand* operand_;
  Walk<1> walk_;
  Walk<1>::Cursor cursor_;
  void *buffer_, *spare_;
  const char* pattern_;
  int64_t period_, block_, phase_;
};

int kind_of(DType dtype) {
  return dtype == DType::kBool ? 0 : is_integral(dtype) ? 1 : is_floating(dtype) ? 2 : 3;
}
int priority_of(const Operand& operand) {
  return !operand.tensor ? 0 : operand.tensor->rank ? 2 : 1;
}
DType promotion_type(const Operand& operand) {
  if (operand.tensor) return operand.type();
  if (operand.number.is_real()) return DType::kFloat32;
  return operand.number.kind == DEPUTE_BOOLEAN ? DType::kBool : DType::kInt64;
}

// Runs the loop while prefetching the output `kPrefetchDistance` elements ahead, since the loop
// alone keeps too few cache lines in flight. Small chunks let prefetching overlap the computation.
void run_prefetching(BlockLoop loop, std::initializer_list<Operand> operands, const void** blocks,
                     char* target, int64_t length) {
  constexpr int64_t kChunk = 128;
  const size_t width = element_size(loop.result_type);
  size_t strides[BlockLoop::kMaxOperands] = {}, arity = 0;
  for (const Operand& operand : operands)
    strides[arity++] = kChunk * element_size(operand.loop_type);
  for (; length > 0; length -= kChunk, target += kChunk * width) {
    for (size_t at = 0; at < kChunk * width; at += 64)
      __builtin_prefetch(target + kPrefetchDistance * width + at);
    loop.run(loop.op, blocks, target, std::min(kChunk, length));
    for (size_t i = 0; i < arity; ++i) blocks[i] = static_cast<const char*>(blocks[i]) + strides[i];
  }
}

}  // namespace

DType common_type(const Operand& a, const Operand& b) {
  if (priority_of(a) < priority_of(b)) return common_type(b, a);
  const DType first = promotion_type(a), second = promotion_type(b);
  const bool counts = priority_of(a) == priority_of(b) || kind_of(second) > kind_of(first);
  return counts ? promote(first, second) : first;
}

Status run_blocks(Context& ctx, Tensor& out, BlockLoop loop,
                  std::initializer_list<Operand> operands) {
  Ints shape = operands.begin()->shape();
  for (const Operand& operand : operands) {
    if (operand.shape() != shape) DEPUTE_TRY(broadcast_with(ctx, shape, operand.shape()));
  }
  DEPUTE_TRY(ctx.resize(out, shape));
  const int64_t count = out.numel(),
                per_thread = (2 * operands.size() + 1) * std::min(kBlock, count);
  const size_t width = element_size(out.type());
  uint64_t* buffers;
  DEPUTE_TRY(ctx.scratch(per_thread * ctx.threads(), buffers));

  // Give each thread one contiguous range of a large tensor. If the previous op was split the same
  // way, much of that range may still be in the thread's cache.
  const int64_t grain = count >= kOutOfCache ? count / ctx.threads() : kGrain;
  ctx.parallel_for(count, grain, [&](int64_t begin, int64_t end, size_t thread) {
    const int64_t block = std::min(kBlock, end - begin);
    uint64_t* results = buffers + thread * per_thread;
    Reader readers[BlockLoop::kMaxOperands];
    const void* blocks[BlockLoop::kMaxOperands];
    const size_t arity = operands.size();
    for (size_t i = 0; i < arity; ++i) {
      readers[i].start(operands.begin()[i], shape, begin, results + (2 * i + 1) * block, block);
    }
    while (begin < end) {
      int64_t length = std::min(block, end - begin);
      for (size_t i = 0; i < arity; ++i) length = readers[i].limit(length);
      for (size_t i = 0; i < arity; ++i) blocks[i] = readers[i].read(length);
      void* target = out.as<char>() + begin * width;
      const bool direct = loop.result_type == out.type();
      if (direct && count >= kOutOfCache && end - begin >= length + kPrefetchDistance) {
        run_prefetching(loop, operands, blocks, static_cast<char*>(target), length);
      } else {
        loop.run(loop.op, blocks, direct ? target : results, length);
      }
      if (!direct) convert(results, loop.result_type, target, out.type(), length);
      begin += length;
    }
  });
  return {};
}

}  // namespace depute
