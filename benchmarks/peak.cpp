// Prints the GFLOP/s of multiply-adds on the widest vectors, on as many threads as its argument.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "kernels/simd/vector.hpp"

using namespace depute::simd;

// Enough independent sums to hide the latency of each.
constexpr int kSums = 12;
constexpr long kTurns = 10'000'000;
volatile float seed = 0.5f, sink;

void multiply_and_add() {
  Vector<float> sums[kSums], total = {};
  const Vector<float> factor = splat<float>(seed);
  DEPUTE_UNROLL
  for (Vector<float>& sum : sums) sum = splat<float>(seed);
  for (long turn = 0; turn < kTurns; ++turn) {
    DEPUTE_UNROLL
    for (Vector<float>& sum : sums) sum = sum * factor + factor;
  }
  DEPUTE_UNROLL
  for (const Vector<float>& sum : sums) total += sum;
  sink = reduce<float>(total);
}

int main(int, char** words) {
  std::vector<std::thread> threads(std::atoi(words[1]));
  double best = 0;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    for (std::thread& thread : threads) thread = std::thread(multiply_and_add);
    for (std::thread& thread : threads) thread.join();
    const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2.0 * kLanes<float> * kSums * kTurns * threads.size() / took.count());
  }
  std::printf("%f\n", best);
}
