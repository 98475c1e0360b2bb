// One block of weights, unpacked in the registers of AVX2 or AVX-512, and its integer products with
// prepared inputs. The sums are exact, so they are the same with and without VNNI.
//
// Highway 1.0 has no operations for these products, and its only target with VNNI needs extensions
// that the first processors with VNNI lack. So the instructions are written as assembly.
#if defined(REKINDLE_CPU_PACKED_BLOCK_X86_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REKINDLE_CPU_PACKED_BLOCK_X86_INL_H
#undef REKINDLE_CPU_PACKED_BLOCK_X86_INL_H
#else
#define REKINDLE_CPU_PACKED_BLOCK_X86_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cstring>

#include "engine/cpu/packed/prepare-inl.h"

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace rekindle::cpu::HWY_NAMESPACE {

inline constexpr hn::Repartition<uint8_t, Floats> kBytes;
inline constexpr hn::Repartition<int16_t, Floats> kShorts;
using ByteVector = hn::Vec<decltype(kBytes)>;
using ShortVector = hn::Vec<decltype(kShorts)>;

// Multiplies unsigned by signed bytes, and adds the products in pairs.
HWY_INLINE ShortVector DotPairs(ByteVector weights, IntegerVector inputs) {
  ShortVector sums;
  asm("vpmaddubsw %2, %1, %0" : "=v"(sums.raw) : "v"(weights.raw), "v"(inputs.raw));
  return sums;
}

HWY_INLINE IntegerVector DotPairs(ShortVector weights, IntegerVector inputs) {
  IntegerVector sums;
  asm("vpmaddwd %2, %1, %0" : "=v"(sums.raw) : "v"(weights.raw), "v"(inputs.raw));
  return sums;
}

// These two are VNNI. They add all the products within a lane of 32 bits to that lane of `sums`.
HWY_INLINE IntegerVector AddDot(IntegerVector sums, ByteVector weights, IntegerVector inputs) {
  auto raw = sums.raw;
#if HWY_TARGET == HWY_AVX2
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(raw) : "x"(weights.raw), "x"(inputs.raw));
#else
  asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(weights.raw), "v"(inputs.raw));
#endif
  return IntegerVector{raw};
}

HWY_INLINE IntegerVector AddDot(IntegerVector sums, ShortVector weights, IntegerVector inputs) {
  auto raw = sums.raw;
#if HWY_TARGET == HWY_AVX2
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(raw) : "x"(weights.raw), "x"(inputs.raw));
#else
  asm("vpdpwssd %2, %1, %0" : "+v"(raw) : "v"(weights.raw), "v"(inputs.raw));
#endif
  return IntegerVector{raw};
}

// Fixes the order of a sum. GCC would otherwise compute all products first, and spill them.
template <typename V>
HWY_INLINE V InOrder(V sums) {
  auto raw = sums.raw;
  asm volatile("" : "+v"(raw));
  return V{raw};
}

// Repeats word `index` of the codes in every lane.
HWY_INLINE IntegerVector SplatWord(const void* codes, int index) {
  int32_t word;
  std::memcpy(&word, static_cast<const std::byte*>(codes) + index * sizeof(word), sizeof(word));
  return hn::Set(kIntegers, word);
}

HWY_INLINE ByteVector LoadWords(const std::byte* from) {
  return hn::LoadU(kBytes, reinterpret_cast<const uint8_t*>(from));
}

HWY_INLINE ByteVector LowNibbles(ByteVector bytes) { return hn::And(bytes, hn::Set(kBytes, 0xf)); }

HWY_INLINE ByteVector HighNibbles(ByteVector bytes) {
  return LowNibbles(hn::BitCast(kBytes, hn::ShiftRight<4>(hn::BitCast(kWords, bytes))));
}

// Returns a table of one vector, in which entry i is `entry(i % 16)`.
template <typename T, typename Entry>
constexpr auto NibbleTable(Entry entry) {
  std::array<T, HWY_MAX_BYTES / sizeof(T)> table{};
  for (size_t i = 0; i < table.size(); ++i) table[i] = static_cast<T>(entry(i % 16));
  return table;
}

HWY_INLINE ByteVector LookUp(const uint8_t* table, ByteVector nibbles) {
  return hn::TableLookupBytes(hn::LoadU(kBytes, table), nibbles);
}

// Unpacks the even and the odd bytes of `codes` to counts, as quantized_layout.h defines them.
HWY_INLINE void UnpackFp8(ByteVector codes, ShortVector& even, ShortVector& odd) {
#if HWY_TARGET == HWY_AVX3
  static constexpr auto kPowers = NibbleTable<int16_t>(Fp8PowerFactor);
  static constexpr auto kMantissas = NibbleTable<int16_t>(Fp8MantissaFactor);
  const __m512i powers = _mm512_loadu_si512(kPowers.data());
  const __m512i mantissas = _mm512_loadu_si512(kMantissas.data());
  even.raw = _mm512_mulhrs_epi16(_mm512_permutexvar_epi16(codes.raw, mantissas),
                                 _mm512_permutexvar_epi16(_mm512_srli_epi16(codes.raw, 4), powers));
  odd.raw =
      _mm512_mulhrs_epi16(_mm512_permutexvar_epi16(_mm512_srli_epi16(codes.raw, 8), mantissas),
                          _mm512_permutexvar_epi16(_mm512_srli_epi16(codes.raw, 12), powers));
#else
  // AVX2 looks up only bytes, and then joins those from one half of each 16.
  static constexpr auto kEvenFirst = NibbleTable<uint8_t>([](int i) { return i % 8 * 2 + i / 8; });
  static constexpr auto kPowersLow = NibbleTable<uint8_t>(Fp8PowerFactor);
  static constexpr auto kPowersHigh =
      NibbleTable<uint8_t>([](int i) { return Fp8PowerFactor(i) >> 8; });
  static constexpr auto kMantissasHigh =
      NibbleTable<uint8_t>([](int i) { return Fp8MantissaFactor(i) >> 8; });
  codes = hn::TableLookupBytes(codes, hn::LoadU(kBytes, kEvenFirst.data()));
  const __m256i low = LookUp(kPowersLow.data(), HighNibbles(codes)).raw;
  const __m256i high = LookUp(kPowersHigh.data(), HighNibbles(codes)).raw;
  const __m256i mantissas = LookUp(kMantissasHigh.data(), LowNibbles(codes)).raw;
  const __m256i zero = _mm256_setzero_si256();
  even.raw =
      _mm256_mulhrs_epi16(_mm256_unpacklo_epi8(zero, mantissas), _mm256_unpacklo_epi8(low, high));
  odd.raw =
      _mm256_mulhrs_epi16(_mm256_unpackhi_epi8(zero, mantissas), _mm256_unpackhi_epi8(low, high));
#endif
}

// A block of 4-bit codes, unpacked to unsigned bytes. It takes 16 registers, so on AVX2 some of it
// lies on the stack.
template <WeightFormat kFormat, bool kHasZeros, bool kVnni>
class NibbleBlock {
 public:
  using Inputs = ByteInputs;
  static constexpr int kVectors = 2;
  // The rows that Multiply() takes at once. Each VNNI instruction waits for the one before it, so
  // it needs more sums in flight.
  static constexpr int kRows = kVnni ? 4 : 2;

  HWY_INLINE NibbleBlock(const std::byte* words, const std::byte* zeros) {
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) {
#pragma GCC unroll 4
      for (int word = 0; word < kSteps / 2; ++word) {
        const ByteVector codes = LoadWords(words + word * kWordStride + v * HWY_MAX_BYTES);
        weights_[2 * word][v] = Unpack(LowNibbles(codes));
        weights_[2 * word + 1][v] = Unpack(HighNibbles(codes));
      }
      if constexpr (kHasZeros) {
        const auto* from = reinterpret_cast<const uint8_t*>(zeros) + v * kLanes;
        zeros_[v] = hn::BitCast(
            kShorts, hn::PromoteTo(kIntegers, hn::LoadU(hn::Rebind<uint8_t, Floats>(), from)));
      }
    }
  }

  template <int kCount>
  HWY_INLINE void Multiply(const Inputs* const* inputs, IntegerVector (*sums)[kVectors]) const {
#pragma GCC unroll 8
    for (int i = 0; i < kCount * kVectors; ++i) {
      IntegerVector& sum = sums[i / kVectors][i % kVectors];
      sum = hn::Set(kIntegers, inputs[i / kVectors]->correction);
      if constexpr (kHasZeros) sum = DotPairs(zeros_[i % kVectors], sum);
    }
    ShortVector pairs[kCount][kVectors];
#pragma GCC unroll 8
    for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 4
      for (int row = 0; row < kCount; ++row) {
        const IntegerVector word = SplatWord(inputs[row]->codes, step);
#pragma GCC unroll 2
        for (int v = 0; v < kVectors; ++v) {
          IntegerVector& sum = sums[row][v];
          if constexpr (kVnni) {
            sum = InOrder(AddDot(sum, weights_[step][v], word));
          } else {
            ShortVector& pair = pairs[row][v];
            const ShortVector products = DotPairs(weights_[step][v], word);
            pair = InOrder(step % kShortSteps == 0 ? products : hn::Add(pair, products));
            if ((step + 1) % kShortSteps != 0) continue;
            sum = hn::Add(sum, DotPairs(pair, hn::Set(kIntegers, 0x00010001)));
          }
        }
      }
    }
  }

 private:
  static constexpr int kSteps = kBlockDepth / 4;
  // The most steps whose sums fit in 16 bits. A step adds at most 2 * 127 times a weight.
  static constexpr int kShortSteps = kFormat == WeightFormat::kInt4 ? 8 : 4;

  static HWY_INLINE ByteVector Unpack(ByteVector nibbles) {
    static constexpr auto kValues =
        NibbleTable<uint8_t>([](int i) { return kMxfp4Doubled[i] + kMxfp4Offset; });
    return kFormat == WeightFormat::kInt4 ? nibbles : LookUp(kValues.data(), nibbles);
  }

  ByteVector weights_[kSteps][kVectors];
  ShortVector zeros_[kVectors];
};

// A block of 8-bit codes, unpacked to 16 bits. It takes as many registers as a NibbleBlock.
template <WeightFormat kFormat, bool kVnni>
class ByteBlock {
 public:
  using Inputs = WordInputs;
  static constexpr int kVectors = 1;
  static constexpr int kRows = 4;

  HWY_INLINE ByteBlock(const std::byte* words, const std::byte* /*zeros*/) {
#pragma GCC unroll 8
    for (int word = 0; word < kSteps / 2; ++word) {
      const ByteVector codes = LoadWords(words + word * kWordStride);
      if constexpr (kFormat == WeightFormat::kFp8) {
        UnpackFp8(codes, weights_[2 * word], weights_[2 * word + 1]);
      } else {
        weights_[2 * word] = hn::ShiftRight<8>(hn::ShiftLeft<8>(hn::BitCast(kShorts, codes)));
        weights_[2 * word + 1] = hn::ShiftRight<8>(hn::BitCast(kShorts, codes));
      }
    }
  }

  template <int kCount>
  HWY_INLINE void Multiply(const Inputs* const* inputs, IntegerVector (*sums)[kVectors]) const {
    // With VNNI each row has two sums, or every instruction would wait for the one before.
    constexpr int kChains = kVnni ? 2 : 1;
    IntegerVector chains[kCount][kChains];
#pragma GCC unroll 16
    for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 8
      for (int row = 0; row < kCount; ++row) {
        const IntegerVector word = SplatWord(inputs[row]->codes, step);
        IntegerVector& sum = chains[row][step % kChains];
        if (step < kChains) {
          sum = InOrder(DotPairs(weights_[step], word));
        } else if constexpr (kVnni) {
          sum = InOrder(AddDot(sum, weights_[step], word));
        } else {
          sum = InOrder(hn::Add(sum, DotPairs(weights_[step], word)));
        }
      }
    }
#pragma GCC unroll 8
    for (int row = 0; row < kCount; ++row) {
      sums[row][0] = kVnni ? hn::Add(chains[row][0], chains[row][kChains - 1]) : chains[row][0];
    }
  }

 private:
  static constexpr int kSteps = kBlockDepth / 2;

  ShortVector weights_[kSteps];
};

template <WeightFormat kFormat, bool kHasZeros, bool kVnni>
using UnpackedBlock = std::conditional_t<HasByteCodes(kFormat), ByteBlock<kFormat, kVnni>,
                                         NibbleBlock<kFormat, kHasZeros, kVnni>>;

}  // namespace rekindle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
