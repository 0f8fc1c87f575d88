// One instruction set's tables. The build defines DEPUTE_LEVEL, and sets the compiler's flags.
#include "kernels/simd/routines.hpp"

#include "kernels/simd/attention.hpp"
#include "kernels/simd/multiply.hpp"
#include "kernels/simd/rows.hpp"

namespace depute::simd {
namespace {

template <class T>
constexpr Products<T> kProducts = {kLanes<T>, kNR<T>, pack<T>, multiply<T>, dots<T>, stencil<T>};

template <class T>
constexpr Layers<T> kLayers = {
    {map<T, exp>, map<T, sigmoid<Vector<T>>>, map<T, tanh>, map<T, erf>, map<T, silu<Vector<T>>>,
     map<T, gelu<Vector<T>>>, map<T, gelu_tanh<Vector<T>>>},
    sum<T, false>,
    sum<T, true>,
    affine<T>,
    softmax_row<T>,
    softmax_columns<T>,
    attend<T>};

}  // namespace

const Level DEPUTE_LEVEL = {kProducts<float>, kLayers<float>};

#ifdef DEPUTE_ALL_TYPES
template <>
const Products<double>& products() {
  return kProducts<double>;
}
template <>
const Products<int64_t>& products() {
  return kProducts<int64_t>;
}
template <>
const Layers<double>& layers() {
  return kLayers<double>;
}
#endif

}  // namespace depute::simd
