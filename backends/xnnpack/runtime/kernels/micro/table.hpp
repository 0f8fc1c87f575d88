// Defines the table of microkernels for one instruction set. The build compiles this file once for
// each set, with that set's flags and with DEPUTE_LEVEL defined as the table's name.
#include "gemm.hpp"
#include "im2col.hpp"
#include "winograd_few_tiles.hpp"
#if !defined(__AVX512VNNI__)
#include "depthwise.hpp"
#include "rowwise.hpp"
#include "small_groups.hpp"
#else
#include "bf16_gemm.hpp"
#endif
#if defined(__AVX2__)
#include "int4_gemm.hpp"
#include "winograd_int8.hpp"
#endif
#if defined(__AVX2__) && !defined(__AVX512VNNI__)
#include "int8_gemm_no_vnni.hpp"
#endif

namespace depute::xnnpack {
namespace {

template <class Traits>
constexpr GemmMicrokernels kGemm = {Traits::kKR, pack<Traits>, multiply_block<Microkernel<Traits>>,
                                    gemv<Traits>, im2col<Traits>};

template <class Traits>
constexpr WinogradMicrokernels winograd(double cost,
                                        decltype(WinogradMicrokernels::sums_fit) sums_fit,
                                        decltype(WinogradMicrokernels::magnitudes) magnitudes) {
  return {Traits::kKR,
          cost,
          sums_fit,
          transform_input<Traits>,
          transform_weights<Traits>,
          multiply_block<Microkernel<typename Traits::GemmTraits>>,
          multiply_few_tiles<Traits>,
          kBatchTiles,
          kFewTiles,
          transform_output<Traits>,
          magnitudes};
}

[[maybe_unused]] constexpr double kWinogradCost = 1.2;

#if defined(__AVX512VNNI__)
// The cost of a Winograd multiply, relative to one in a direct convolution. It is higher with VNNI:
// Winograd needs int16, and an instruction multiplies half as many int16 as int8 values.
constexpr double kInt8WinogradCost = 3;
template <bool>
constexpr QuantizedMicrokernels kInt8 = {kGemm<Int8Traits>, quantize_row, nullptr};
#elif defined(__AVX2__)
constexpr double kInt8WinogradCost = kWinogradCost;
template <bool Centred>
constexpr QuantizedMicrokernels kInt8 = {
    {4, pack<Int8NoVnni<Centred>>, multiply_block<Int8NoVnni<Centred>>, gemv<Int8Traits>,
     im2col<Int8Traits>},
    quantize_row,
    Int8NoVnni<Centred>::scan_rows};
#endif

#if defined(__AVX2__)
template <int Bits>
constexpr QuantizedMicrokernels kInBlocks = {
    {4, pack_blocks<Bits>, multiply<BlockMicrokernel<Bits>>, gemv_blocks<Bits>, nullptr},
    quantize_row_even_odd,
    nullptr};
#endif

}  // namespace

const MicrokernelTable DEPUTE_LEVEL = {
#if defined(__AVX512VNNI__)
    {},
#else
    {kGemm<F32Traits>,
     transposed_epilogue,
     winograd<F32Winograd>(kWinogradCost, nullptr, pixel_magnitudes),
     {depthwise_row<float, 3, 1>, depthwise_row<float, 3, 2>, depthwise_row<float, 5, 1>,
      depthwise_row<float, 5, 2>, depthwise_row<float, 7, 1>},
     {depthwise_row<int8_t, 3, 1>, depthwise_row<int8_t, 3, 2>, depthwise_row<int8_t, 5, 1>,
      depthwise_row<int8_t, 5, 2>},
     small_groups_for,
     rowwise,
     activation_for,
     column_moments},
#endif
#if defined(__AVX2__)
    kInt8<true>,
    kInt8<false>,
    kInBlocks<4>,
    kInBlocks<5>,
    winograd<Int8Winograd>(kInt8WinogradCost, Int8Winograd::sums_fit, nullptr),
#endif
#if defined(__AVX512VNNI__)
    kGemm<Bf16Traits>,
#endif
};

}  // namespace depute::xnnpack
