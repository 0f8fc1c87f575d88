// One instruction set's tables. The build defines DEPUTE_LEVEL, and sets the compiler's flags.
#include "routines.hpp"

#include "gather.hpp"
#if !defined(__AVX512VNNI__)
#include "depthwise.hpp"
#include "rows.hpp"
#include "winograd.hpp"
#endif
#if defined(__AVX2__)
#include "nibbles.hpp"
#endif

namespace depute::xnnpack {
namespace {

template <class Kind>
constexpr ProductRoutines kProducts = {Kind::kPerWord, pack<Kind>, multiply<Tiles<Kind>>,
                                       dots<Kind>, gather<Kind>};

}  // namespace

#define DEPUTE_DEPTHWISE(T)                             \
  {                                                     \
    {depthwise_row<T, 3, 1>, depthwise_row<T, 3, 2>}, { \
      depthwise_row<T, 5, 1>, depthwise_row<T, 5, 2>    \
    }                                                   \
  }

const Level DEPUTE_LEVEL = {
#if defined(__AVX512VNNI__)
    {},
#else
    {kProducts<FloatKind>, tiles_to_planes, weights_to_planes, planes_to_tiles,
     DEPUTE_DEPTHWISE(float), DEPUTE_DEPTHWISE(int8_t), work_on_rows},
#endif
#if defined(__AVX2__)
    {kProducts<IntegerKind>, quantize_row},
    {{4, pack_nibbles, multiply<NibbleKind>, nibble_dots, nullptr}, quantize_split_row},
#else
    {},
    {},
#endif
};

}  // namespace depute::xnnpack
