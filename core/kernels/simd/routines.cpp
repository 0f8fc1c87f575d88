// Fills one instruction set's tables of functions. CMake compiles this file once for each set, with
// that set's compiler flags and with DEPUTE_LEVEL defined as its name.
#include "kernels/simd/routines.hpp"

#include "kernels/simd/attention.hpp"
#include "kernels/simd/experts.hpp"
#include "kernels/simd/multiply.hpp"
#include "kernels/simd/rows.hpp"
#include "runtime/selective_build.hpp"

namespace depute::simd {
namespace {

template <class T>
constexpr GemmRoutines<T> kGemmRoutines = {kLanes<T>,   kNR<T>,  pack<T>,
                                           multiply<T>, dots<T>, stencil<T>};

template <class T>
constexpr LayerRoutines<T> kLayerRoutines = {
    {map<T, exp>, map<T, sigmoid<Vector<T>>>, map<T, tanh>, map<T, erf>, map<T, silu<Vector<T>>>,
     map<T, gelu<Vector<T>>>, map<T, gelu_tanh<Vector<T>>>,
     has_kernel("aten::log1p.out") ? map<T, log1p> : nullptr,
     has_kernel("aten::expm1.out") ? map<T, expm1> : nullptr,
     has_kernel("aten::softplus.out") ? map<T, softplus<Vector<T>>> : nullptr},
    sum<T, false>,
    sum<T, true>,
    affine<T>,
    softmax_row<T>,
    softmax_columns<T>,
    attend<T>};

constexpr ExpertRoutine kExpertRoutine =
    has_kernel("depute::expert_linear.out") ? multiply_expert : nullptr;

}  // namespace

const Level DEPUTE_LEVEL = {kGemmRoutines<float>, kLayerRoutines<float>, kExpertRoutine};

#ifdef DEPUTE_ALL_TYPES
template <>
const GemmRoutines<double>& gemm_routines() {
  return kGemmRoutines<double>;
}
template <>
const GemmRoutines<int64_t>& gemm_routines() {
  return kGemmRoutines<int64_t>;
}
template <>
const LayerRoutines<double>& layers() {
  return kLayerRoutines<double>;
}
#endif

}  // namespace depute::simd
