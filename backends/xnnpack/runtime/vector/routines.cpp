// One instruction set's tables. The build defines DEPUTE_LEVEL, and sets the compiler's flags.
#include "routines.hpp"

#include "depthwise.hpp"
#include "gather.hpp"
#include "rows.hpp"
#include "winograd.hpp"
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
    {kProducts<FloatKind>, tiles_to_planes, weights_to_planes, planes_to_tiles,
     DEPUTE_DEPTHWISE(float), DEPUTE_DEPTHWISE(int8_t), work_on_rows},
#if defined(__AVX2__)
    {kProducts<IntegerKind>, quantize_row},
    {{4, pack_nibbles, multiply<NibbleKind>, nibble_dots, nullptr}, quantize_split_row},
#else
    {},
    {},
#endif
};

}  // namespace depute::xnnpack
