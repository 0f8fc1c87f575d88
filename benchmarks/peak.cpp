// Prints the peak GFLOP/s of multiply-adds on the widest vectors, and the GB/s of reading memory.
// The only argument is the number of threads.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "depute/simd/vector.hpp"

using namespace depute::simd;

// Enough independent accumulators to hide the latency of a multiply-add.
constexpr int kSums = 12;
constexpr long kIterations = 10'000'000;
// The buffer is far larger than any cache.
constexpr long kFloats = 128 << 20;
volatile float seed = 0.5f, sink;

void multiply_and_add() {
  Vector<float> sums[kSums], total = {};
  const Vector<float> factor = splat<float>(seed);
  DEPUTE_UNROLL
  for (Vector<float>& sum : sums) sum = splat<float>(seed);
  for (long i = 0; i < kIterations; ++i) {
    DEPUTE_UNROLL
    for (Vector<float>& sum : sums) sum = sum * factor + factor;
  }
  DEPUTE_UNROLL
  for (const Vector<float>& sum : sums) total += sum;
  sink = reduce<float>(total);
}

// Reading several streams at once reaches a higher bandwidth than reading one.
void read_all(const float* data, long count) {
  constexpr long kStreams = 4;
  Vector<float> total = {};
  const long length = count / kStreams;
  for (long i = 0; i + kLanes<float> <= length; i += kLanes<float>) {
    const float* at = data + i;
    total += (load(at) + load(at + length)) + (load(at + 2 * length) + load(at + 3 * length));
  }
  sink = reduce<float>(total);
}

template <class Work>
double least_nanoseconds(int count, Work work) {
  std::vector<std::thread> threads(count);
  double least = 1e18;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < count; ++i) threads[i] = std::thread(work, i);
    for (std::thread& thread : threads) thread.join();
    const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
    least = std::min(least, took.count());
  }
  return least;
}

int main(int, char** words) {
  const int threads = std::atoi(words[1]);
  const std::vector<float> memory(kFloats, 1);
  const long share = kFloats / threads;
  const double arithmetic = least_nanoseconds(threads, [](int) { multiply_and_add(); });
  const double reading =
      least_nanoseconds(threads, [&](int i) { read_all(&memory[i * share], share); });
  std::printf("%f %f\n", 2.0 * kLanes<float> * kSums * kIterations * threads / arithmetic,
              kFloats * sizeof(float) / reading);
}
