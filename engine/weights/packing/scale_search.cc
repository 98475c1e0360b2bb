#include "engine/weights/packing/scale_search.h"

#include <type_traits>

#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/weights/packing/scale_search.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rekindle::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using RowTag = hn::CappedTag<float, kTileRows>;
using Rows = hn::Vec<RowTag>;
constexpr RowTag kRowTag;
constexpr hn::RebindToSigned<RowTag> kBitsTag;

HWY_INLINE Rows All(float value) { return hn::Set(kRowTag, value); }
HWY_INLINE auto AllBits(int32_t bits) { return hn::Set(kBitsTag, bits); }

// The codes of a format, and the values that are tried for a group's extreme, which is its value of
// the largest magnitude.
struct Int8Codes {
  static constexpr float kLeast = -127, kMost = 127;
  static constexpr std::array kTargets = {127.0F};
};

struct Int4Codes {
  static constexpr float kLeast = -8, kMost = 7;
  // Only the negative side reaches 8, so the extreme usually goes there, and half of the scales are
  // negative. Beyond -8.5 the extreme is clipped, which gives the other values finer steps.
  static constexpr std::array kTargets = {-8.0F,  -6.8F, -7.0F, -7.15F, -7.3F, -7.5F, -7.7F, -7.85F,
                                          -8.15F, -8.3F, -8.5F, -8.7F,  -9.0F, 6.8F,  7.0F,  7.25F};
};

struct Fp8Codes {
  static constexpr float kLeast = -448, kMost = 448;
  // Halving a scale changes only exponents, so one octave holds all the choices.
  static constexpr auto kTargets = [] {
    std::array<float, 32> targets;
    for (size_t i = 0; i < targets.size(); ++i) targets[i] = kMost - 7 * static_cast<float>(i);
    return targets;
  }();
};

template <typename Codes>
constexpr bool kIsFp8 = std::is_same_v<Codes, Fp8Codes>;

template <typename Codes>
HWY_INLINE Rows Clamp(Rows value) {
  return hn::Min(hn::Max(value, All(Codes::kLeast)), All(Codes::kMost));
}

// Returns the value of the nearest code. Adding 1.5 * 2^23 steps rounds to a whole number of steps.
template <typename Codes>
HWY_INLINE Rows Nearest(Rows value) {
  Rows shift = All(0x1.8p23F);
  if constexpr (kIsFp8<Codes>) {
    // E4M3 has 8 steps in each octave, and the steps of the octave at 2^-6 continue down to zero.
    const Rows octave = hn::And(value, hn::BitCast(kRowTag, AllBits(0x7f800000)));
    shift = hn::Max(octave, All(0x1p-6F)) * All(0x1.8p20F);
  }
  return (value + shift) - shift;
}

// Returns the bits of the code whose value is `value`.
template <typename Codes>
HWY_INLINE auto CodeBits(Rows value) {
  if constexpr (kIsFp8<Codes>) {
    const Rows size = hn::Abs(value);
    const auto normal = hn::ShiftRight<20>(hn::BitCast(kBitsTag, size)) - AllBits((127 - 7) << 3);
    const auto subnormal = hn::ConvertTo(kBitsTag, size * All(0x1p9F));
    const auto is_subnormal = hn::RebindMask(kBitsTag, size < All(0x1p-6F));
    const auto sign = hn::And(hn::ShiftRight<24>(hn::BitCast(kBitsTag, value)), AllBits(0x80));
    return hn::Or(sign, hn::IfThenElse(is_subnormal, subnormal, normal));
  } else {
    const int offset = std::is_same_v<Codes, Int4Codes> ? kInt4Midpoint : 0;
    return hn::ConvertTo(kBitsTag, value) + AllBits(offset);
  }
}

// Divides the rows from `row` on by their extremes, and returns those. A row with a value that is
// not finite becomes zeros, and its extreme is NaN.
Rows Normalize(std::span<TileColumn<float>> values, size_t row) {
  Rows extreme = All(0), zero_or_nan = All(0);
  for (const TileColumn<float>& column : values) {
    const Rows value = hn::LoadU(kRowTag, &column[row]);
    extreme = hn::IfThenElse(hn::Abs(value) > hn::Abs(extreme), value, extreme);
    zero_or_nan += value * All(0);
  }
  // A group this small becomes zeros, so that no scale is subnormal.
  const auto negligible = hn::Or(hn::Abs(extreme) < All(0x1p-100F), hn::IsNaN(zero_or_nan));
  const Rows inverse = All(1) / hn::IfThenElse(negligible, All(1), extreme);
  for (TileColumn<float>& column : values) {
    const Rows value = hn::LoadU(kRowTag, &column[row]) * inverse;
    hn::StoreU(hn::IfThenZeroElse(negligible, value), kRowTag, &column[row]);
  }
  return hn::IfThenElse(negligible, zero_or_nan, extreme);
}

// Returns the best scale for normalised values. Each target gives a set of codes, and the best set
// is the one that points most nearly in the direction of the values.
template <typename Codes>
Rows SearchScale(std::span<const TileColumn<float>> values, std::span<const float> importance,
                 size_t row) {
  Rows best_fit = All(0), best_scale = All(1 / Codes::kTargets[0]);
  if constexpr (Codes::kTargets.size() == 1) return best_scale;
  Rows value_squares = All(0);
  for (size_t i = 0; i < values.size(); ++i) {
    const Rows value = hn::LoadU(kRowTag, &values[i][row]);
    value_squares += All(importance[i]) * value * value;
  }
  for (const float target : Codes::kTargets) {
    Rows products = All(0), code_squares = All(0);
    for (size_t i = 0; i < values.size(); ++i) {
      const Rows value = hn::LoadU(kRowTag, &values[i][row]);
      const Rows scaled = value * All(target);
      const Rows code = Nearest<Codes>(kIsFp8<Codes> ? scaled : Clamp<Codes>(scaled));
      const Rows weighted = code * All(importance[i]);
      products += weighted * value;
      code_squares += weighted * code;
    }
    // For a row of zeros this is NaN, which is never better.
    const Rows fit = products * products / code_squares;
    // A gain as small as the sums' rounding errors must not displace an earlier target.
    const auto is_better = fit > best_fit * All(1 + 0x1p-20F);
    // Least squares would shrink every weight a little, and that adds up over a product. With this
    // scale, the error is at right angles to the values.
    best_scale = hn::IfThenElse(is_better, value_squares / products, best_scale);
    best_fit = hn::IfThenElse(is_better, fit, best_fit);
  }
  return best_scale;
}

template <typename Codes>
TileColumn<float> PackGroupAs(std::span<TileColumn<float>> values,
                              std::span<const float> importance,
                              std::span<TileColumn<int32_t>> codes) {
  TileColumn<float> scales;
  for (size_t row = 0; row < kTileRows; row += hn::Lanes(kRowTag)) {
    const Rows extreme = Normalize(values, row);
    Rows scale = SearchScale<Codes>(values, importance, row) * extreme;
    if constexpr (!std::is_same_v<Codes, Int4Codes>) scale = hn::Abs(scale);
    if constexpr (!kIsFp8<Codes>) {
      const auto bits = hn::BitCast(kBitsTag, scale) + AllBits(0x8000);
      const Rows bf16 = hn::BitCast(kRowTag, hn::AndNot(AllBits(0xffff), bits));
      scale = hn::IfThenElse(hn::IsNaN(scale), scale, bf16);
    }
    hn::StoreU(scale, kRowTag, &scales[row]);
    const Rows target = hn::IfThenElseZero(hn::Abs(scale) > All(0), extreme / scale);
    for (size_t i = 0; i < values.size(); ++i) {
      const Rows code = Nearest<Codes>(Clamp<Codes>(hn::LoadU(kRowTag, &values[i][row]) * target));
      hn::StoreU(CodeBits<Codes>(code), kBitsTag, &codes[i][row]);
    }
  }
  return scales;
}

}  // namespace

TileColumn<float> PackGroupOfTile(WeightFormat format, std::span<TileColumn<float>> values,
                                  std::span<const float> importance,
                                  std::span<TileColumn<int32_t>> codes) {
  if (format == WeightFormat::kFp8) return PackGroupAs<Fp8Codes>(values, importance, codes);
  if (format == WeightFormat::kInt8) return PackGroupAs<Int8Codes>(values, importance, codes);
  return PackGroupAs<Int4Codes>(values, importance, codes);
}

}  // namespace rekindle::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rekindle {

HWY_EXPORT(PackGroupOfTile);

TileColumn<float> PackGroup(WeightFormat format, std::span<TileColumn<float>> values,
                            std::span<const float> importance,
                            std::span<TileColumn<int32_t>> codes) {
  return HWY_DYNAMIC_DISPATCH(PackGroupOfTile)(format, values, importance, codes);
}

}  // namespace rekindle
#endif
