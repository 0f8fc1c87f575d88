// Chooses the instruction set. DEPUTE_ISA=baseline|avx2|avx512 caps the choice.
#include "kernels/simd/routines.hpp"

#if defined(DEPUTE_X86_LEVELS) && __STDC_HOSTED__
#include <cstdlib>
#include <cstring>
#endif

namespace depute::simd {
namespace {

#ifdef DEPUTE_X86_LEVELS
bool capped_at([[maybe_unused]] const char* name) {
#if __STDC_HOSTED__
  const char* cap = std::getenv("DEPUTE_ISA");
  return cap && std::strcmp(cap, name) == 0;
#else
  return false;
#endif
}

const Level& detect() {
  __builtin_cpu_init();
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  if (!has_avx2 || capped_at("baseline")) return baseline;
  return !has_avx512 || capped_at("avx2") ? avx2 : avx512;
}

const Level& level() {
  // Threads that race here all store the same value.
  static const Level* chosen;
  const Level* known = __atomic_load_n(&chosen, __ATOMIC_RELAXED);
  if (!known) __atomic_store_n(&chosen, known = &detect(), __ATOMIC_RELAXED);
  return *known;
}
#else
const Level& level() { return baseline; }
#endif

}  // namespace

template <>
const GemmRoutines<float>& gemm_routines() {
  return level().gemm_routines;
}
template <>
const LayerRoutines<float>& layers() {
  return level().layers;
}
ExpertRoutine expert_routine() { return level().multiply_expert; }

}  // namespace depute::simd
