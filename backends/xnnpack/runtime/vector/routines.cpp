// One instruction set's tables. The build defines DEPUTE_LEVEL, and sets the compiler's flags.
#include "routines.hpp"

#include "gather.hpp"
#include "tiles.hpp"
#if !defined(__AVX512VNNI__)
#include "depthwise.hpp"
#include "few_tiles.hpp"
#include "rows.hpp"
#endif
#if defined(__AVX2__)
#include "nibbles.hpp"
#endif
#if defined(__AVX2__) && !defined(__AVX512VNNI__)
#include "short_planes.hpp"
#include "short_sums.hpp"
#endif

namespace depute::xnnpack {
namespace {

template <class Kind>
constexpr ProductRoutines kProducts = {Kind::kPerWord, pack<Kind>, multiply_any_panel<Tiles<Kind>>,
                                       dots<Kind>, gather<Kind>};

#if !defined(__AVX512VNNI__)
template <class Kind>
constexpr WinogradRoutines winograd(decltype(WinogradRoutines::sums_fit) sums_fit) {
  return {Kind::kPerWord,
          sums_fit,
          tiles_to_planes<Kind>,
          weights_to_planes<Kind>,
          multiply_any_panel<Tiles<typename Kind::Products>>,
          multiply_few_tiles<Kind>,
          kGroupTiles,
          kFewTiles,
          planes_to_tiles<Kind>};
}
#endif

#if defined(__AVX512VNNI__)
template <bool>
constexpr IntegerRoutines kIntegers = {kProducts<IntegerKind>, quantize_row, nullptr};
#elif defined(__AVX2__)
template <bool Centred>
constexpr IntegerRoutines kIntegers = {
    {4, pack<ShortSums<Centred>>, multiply_any_panel<ShortSums<Centred>>, dots<IntegerKind>,
     gather<IntegerKind>},
    quantize_row,
    ShortSums<Centred>::survey_rows};
#endif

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
    {kProducts<FloatKind>, finish_transposed, winograd<FloatPlanes>(nullptr),
     DEPUTE_DEPTHWISE(float), DEPUTE_DEPTHWISE(int8_t), work_on_rows},
#endif
#if defined(__AVX2__)
    kIntegers<true>,
    kIntegers<false>,
    {{4, pack_nibbles, multiply<NibbleKind>, nibble_dots, nullptr}, quantize_split_row, nullptr},
#else
    {},
    {},
    {},
#endif
#if defined(__AVX2__) && !defined(__AVX512VNNI__)
    winograd<ShortPlanes>(ShortPlanes::sums_fit),
#else
    {},
#endif
};

}  // namespace depute::xnnpack
