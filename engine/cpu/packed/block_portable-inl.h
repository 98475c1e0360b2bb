// One block of weights and its integer products with prepared inputs, for targets other than AVX2
// and AVX-512. Highway's scalar target has no vectors of bytes, so these are plain loops, shaped
// for the compiler to vectorise.
#if defined(REKINDLE_CPU_PACKED_BLOCK_PORTABLE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REKINDLE_CPU_PACKED_BLOCK_PORTABLE_INL_H
#undef REKINDLE_CPU_PACKED_BLOCK_PORTABLE_INL_H
#else
#define REKINDLE_CPU_PACKED_BLOCK_PORTABLE_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <type_traits>

#include "engine/cpu/packed/prepare-inl.h"

#if HWY_TARGET != HWY_AVX2 && HWY_TARGET != HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace rekindle::cpu::HWY_NAMESPACE {

template <WeightFormat kFormat, bool kHasZeros, bool kVnni>
class UnpackedBlock {
 public:
  using Inputs = std::conditional_t<HasByteCodes(kFormat), WordInputs, ByteInputs>;
  static constexpr int kVectors = kStripColumns / kLanes;
  static constexpr int kRows = 1;

  UnpackedBlock(const std::byte* words, const std::byte* zeros) {
    for (int column = 0; column < kStripColumns; ++column, words += sizeof(uint32_t)) {
      const int zero = kHasZeros ? static_cast<int>(zeros[column]) : kInt4Midpoint;
#pragma GCC unroll 32
      for (int i = 0; i < kBlockDepth; ++i) {
        weights_[column][i] = Unpack(CodeOfInput(kFormat, words, i), zero);
      }
    }
  }

  template <int kCount>
  void Multiply(const Inputs* const* inputs, IntegerVector (*sums)[kVectors]) const {
    static_assert(kCount == 1);
    int16_t codes[kBlockDepth];
    for (int i = 0; i < kBlockDepth; ++i) codes[i] = inputs[0]->codes[i];
    int32_t dots[kStripColumns];
    for (int column = 0; column < kStripColumns; ++column) {
      int32_t dot = 0;
      for (int i = 0; i < kBlockDepth; ++i) dot += weights_[column][i] * codes[i];
      dots[column] = dot;
    }
    for (int v = 0; v < kVectors; ++v) sums[0][v] = hn::LoadU(kIntegers, dots + v * kLanes);
  }

 private:
  static HWY_INLINE int16_t Unpack(int code, int zero) {
    static constexpr auto kCountsOfFp8 = [] {
      std::array<int16_t, 256> counts{};
      for (int i = 0; i < 256; ++i) {
        const int product = Fp8PowerFactor(i / 16) * Fp8MantissaFactor(i % 16);
        counts[i] = static_cast<int16_t>((product + (1 << 14)) >> 15);
      }
      return counts;
    }();
    if (kFormat == WeightFormat::kFp8) return kCountsOfFp8[code];
    if (kFormat == WeightFormat::kInt8) return static_cast<int8_t>(code);
    if (kFormat == WeightFormat::kMxfp4) return kMxfp4Doubled[code];
    return static_cast<int16_t>(code - zero);
  }

  int16_t weights_[kStripColumns][kBlockDepth];  // They are signed, so they need no correction.
};

}  // namespace rekindle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
