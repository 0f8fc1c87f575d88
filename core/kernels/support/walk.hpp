// Visits the elements of N strided operands together, in row-major order.
#pragma once

#include <array>

#include "runtime/kernel.hpp"

namespace depute {

template <int N>
class Walk {
 public:
  using Offsets = std::array<int64_t, N>;
  struct Dim {
    int64_t size;
    Offsets strides;
  };

  Walk() { dims_[0] = {1, {}}; }

  // Adds a new innermost dim. It merges with the previous dim if every operand's strides allow.
  void add(int64_t size, Offsets strides) {
    count_ *= size;
    if (size == 1) return;
    Dim& last = dims_[rank_ - 1];
    bool merges = true;
    for (int i = 0; i < N; ++i) merges &= last.strides[i] == size * strides[i];
    if (merges || last.size == 1) {
      last = {last.size * size, strides};
    } else {
      dims_[rank_++] = {size, strides};
    }
  }

  int64_t count() const { return count_; }
  int rank() const { return rank_; }
  const Dim& dim(int index) const { return dims_[index]; }
  const Dim& inner() const { return dims_[rank_ - 1]; }

  // A position in a walk. The walk must not be empty.
  class Cursor {
   public:
    void seek(const Walk& walk, int64_t position) {
      walk_ = &walk;
      offsets = {};
      for (int d = walk.rank_ - 1; d >= 0; --d) {
        index_[d] = 0;
        if (position == 0) continue;
        move(d, position % walk.dims_[d].size);
        position /= walk.dims_[d].size;
      }
    }
    // How many elements are left in the innermost dim.
    int64_t run() const { return walk_->inner().size - index_[walk_->rank_ - 1]; }
    // Moves forward by `steps` elements, which must be at most `run()`.
    void advance(int64_t steps) {
      int d = walk_->rank_ - 1;
      move(d, steps);
      for (; d > 0 && index_[d] == walk_->dims_[d].size; --d) {
        move(d, -index_[d]);
        move(d - 1, 1);
      }
    }

    Offsets offsets;

   private:
    void move(int d, int64_t steps) {
      index_[d] += steps;
      for (int i = 0; i < N; ++i) offsets[i] += steps * walk_->dims_[d].strides[i];
    }

    const Walk* walk_;
    int64_t index_[Ints::kCapacity];
  };

  // Calls body(offsets, length) for each stretch of the innermost dim in [begin, end).
  template <class Body>
  void runs(int64_t begin, int64_t end, const Body& body) const {
    if (begin >= end) return;
    Cursor cursor;
    cursor.seek(*this, begin);
    while (begin < end) {
      const int64_t length = std::min(cursor.run(), end - begin);
      body(cursor.offsets, length);
      cursor.advance(length);
      begin += length;
    }
  }
  template <class Body>
  void parallel_runs(Context& ctx, int64_t grain, const Body& body) const {
    ctx.parallel_for(count_, grain,
                     [&](int64_t begin, int64_t end, size_t) { runs(begin, end, body); });
  }

 private:
  Dim dims_[Ints::kCapacity];
  int rank_ = 1;
  int64_t count_ = 1;
};

}  // namespace depute
