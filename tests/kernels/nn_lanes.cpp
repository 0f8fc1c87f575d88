// Runs the routines built with 16 lanes (linked as `avx512`) against those built with 4, at ragged
// sizes. Prints each that differs.
#include <cmath>
#include <cstdio>
#include <functional>
#include <random>
#include <vector>

#include "kernels/simd/routines.hpp"

using namespace depute::simd;
using Floats = std::vector<float>;

namespace {

std::mt19937 generator(0);
int failures = 0;

int64_t up_to(int64_t most) { return 1 + generator() % most; }

Floats random_floats(int64_t count) {
  Floats values(count);
  for (float& value : values) value = std::normal_distribution<float>()(generator);
  return values;
}

// `run` writes an output of `count` elements, which starts the same for both levels.
void compare(const char* name, int64_t count,
             const std::function<void(const Level&, float*)>& run) {
  const Floats before = random_floats(count);
  Floats narrow = before, wide = before;
  run(baseline, narrow.data());
  run(avx512, wide.data());
  bool same = narrow != before;
  for (int64_t i = 0; i < count; ++i) {
    same &= std::abs(narrow[i] - wide[i]) <= 1e-4 * (1 + std::abs(narrow[i]));
  }
  if (!same) std::printf("%s differs\n", name), ++failures;
}

void check_gemm() {
  const int64_t m = up_to(20), n = up_to(150), k = up_to(70);
  const Floats a = random_floats(m * k), b = random_floats(k * n + 32), bias = random_floats(m + n);
  for (bool transposed : {false, true}) {
    compare("multiply", m * n, [&](const Level& level, float* c) {
      const int64_t width = level.gemm_routines.panel_width;
      Floats panels(k * (n + width));
      const Matrix<float> right{b.data(), transposed ? 1 : n, transposed ? k : 1};
      level.gemm_routines.pack(right, k, n, {panels.data(), width, k * width});
      level.gemm_routines.multiply({m,
                                    n,
                                    k,
                                    {a.data(), k, 1},
                                    {panels.data(), width, k * width},
                                    c,
                                    n,
                                    transposed,
                                    &bias[0],
                                    &bias[m]});
    });
  }
  compare("dots", n, [&](const Level& level, float* out) {
    level.gemm_routines.dots(a.data(), b.data(), k, k, n, out);
  });
  const int64_t offsets[] = {0, 3};
  compare("stencil", k * n, [&](const Level& level, float* out) {
    level.gemm_routines.stencil({k, n, 2, n, offsets, b.data(), bias.data(), 1, out});
  });
}

void check_rows() {
  const int64_t rows = up_to(5), n = up_to(1500);
  const Floats x = random_floats(rows * n);
  for (int which = 0; which < kActivations; ++which) {
    compare("activate", n,
            [&](const Level& level, float* y) { level.layers.activate[which](x.data(), y, n); });
  }
  compare("affine", n, [&](const Level& level, float* y) {
    const float mean = level.layers.sum(x.data(), n, 1) / n;
    const float scale = level.layers.sum_of_squares(x.data(), n, 1) / n;
    level.layers.affine(x.data(), y, n, {mean, scale, 2, x.data(), x.data()});
  });
  compare("softmax_row", n,
          [&](const Level& level, float* y) { level.layers.softmax_row(x.data(), y, n, true); });
  compare("softmax_columns", rows * n, [&](const Level& level, float* y) {
    level.layers.softmax_columns(x.data(), y, rows, n, n, false);
  });
}

void check_attention() {
  const int64_t queries = up_to(up_to(kAttentionQueries)), keys = up_to(250);
  const int64_t depth = up_to(40), value_depth = up_to(80), visible = up_to(2 * keys);
  const Floats q = random_floats(queries * depth), k = random_floats(keys * depth);
  const Floats v = random_floats(keys * value_depth), add = random_floats(queries * keys);
  std::vector<uint8_t> keep;
  for (float value : add) keep.push_back(value > 1);
  Floats workspace(kAttentionQueries * (depth + value_depth + kAttentionSpare));
  for (int mask = 0; mask < 3; ++mask) {
    compare("attend", queries * value_depth, [&](const Level& level, float* out) {
      level.layers.attend(
          {queries, keys, depth, value_depth, q.data(), k.data(), v.data(), out, depth, depth,
           value_depth, value_depth, 0.3f, visible, mask == 1 ? keep.data() : nullptr,
           mask == 2 ? add.data() : nullptr, keys},
          workspace.data());
    });
  }
}

}  // namespace

int main() {
  for (int i = 0; i < 200; ++i) check_gemm(), check_rows(), check_attention();
  return failures > 0 || baseline.gemm_routines.lanes != 4 || avx512.gemm_routines.lanes != 16;
}
