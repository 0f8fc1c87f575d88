// One instruction set's tables. The build defines DEPUTE_LEVEL, and sets the compiler's flags.
#include "routines.hpp"

#include "few_tiles.hpp"
#include "gather.hpp"
#include "tiles.hpp"
#if !defined(__AVX512VNNI__)
#include "depthwise.hpp"
#include "rows.hpp"
#endif
#if defined(__AVX2__)
#include "nibbles.hpp"
#include "short_planes.hpp"
#endif
#if defined(__AVX2__) && !defined(__AVX512VNNI__)
#include "short_sums.hpp"
#endif

namespace depute::xnnpack {
namespace {

template <class Kind>
constexpr ProductRoutines kProducts = {Kind::kPerWord, pack<Kind>, multiply_any_panel<Tiles<Kind>>,
                                       dots<Kind>, gather<Kind>};

template <class Kind>
constexpr WinogradRoutines winograd(double cost, decltype(WinogradRoutines::sums_fit) sums_fit,
                                    decltype(WinogradRoutines::magnitudes) magnitudes) {
  return {Kind::kPerWord,
          cost,
          sums_fit,
          tiles_to_planes<Kind>,
          weights_to_planes<Kind>,
          multiply_any_panel<Tiles<typename Kind::Products>>,
          multiply_few_tiles<Kind>,
          kGroupTiles,
          kFewTiles,
          planes_to_tiles<Kind>,
          magnitudes};
}

[[maybe_unused]] constexpr double kWinogradCost = 1.2;

#if defined(__AVX512VNNI__)
// An instruction does twice as many products in 8 bits as in Winograd's 16.
constexpr double kInt8WinogradCost = 3;
template <bool>
constexpr IntegerRoutines kIntegers = {kProducts<IntegerKind>, quantize_row, nullptr};
#elif defined(__AVX2__)
constexpr double kInt8WinogradCost = kWinogradCost;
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
    {kProducts<FloatKind>, finish_transposed,
     winograd<FloatPlanes>(kWinogradCost, nullptr, pixel_magnitudes), DEPUTE_DEPTHWISE(float),
     DEPUTE_DEPTHWISE(int8_t), work_on_rows},
#endif
#if defined(__AVX2__)
    kIntegers<true>,
    kIntegers<false>,
    {{4, pack_nibbles, multiply<NibbleKind>, nibble_dots, nullptr}, quantize_split_row, nullptr},
    winograd<ShortPlanes>(kInt8WinogradCost, ShortPlanes::sums_fit, nullptr),
#else
    {},
    {},
    {},
    {},
#endif
};

}  // namespace depute::xnnpack
