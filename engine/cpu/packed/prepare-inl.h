// Rounds one row of a product's input to integers, in blocks that each have their own scale. An
// outlier therefore costs precision only to the few inputs of its block.
#if defined(REKINDLE_CPU_PACKED_PREPARE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REKINDLE_CPU_PACKED_PREPARE_INL_H
#undef REKINDLE_CPU_PACKED_PREPARE_INL_H
#else
#define REKINDLE_CPU_PACKED_PREPARE_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <type_traits>

#include "engine/cpu/packed/quantized_layout.h"
#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rekindle::cpu::HWY_NAMESPACE {

using Integers = hn::RebindToSigned<Floats>;
using IntegerVector = hn::Vec<Integers>;
inline constexpr Integers kIntegers;

inline constexpr int kBlockVectors = kBlockDepth / kLanes;

// An unpacked weight is its value divided by `unit`, plus `offset`.
struct WeightCoding {
  float unit = 1;
  int offset = 0;
};

// Writes a block's codes and scale, such that the magnitude `from` becomes the code `to`. The lanes
// of the result add up to the sum of the codes.
template <typename Inputs>
HWY_INLINE IntegerVector StoreCodes(const Vector* inputs, float from, float to, float unit,
                                    Inputs& out) {
  IntegerVector sum = hn::Zero(kIntegers);
  if (!(from <= std::numeric_limits<float>::max())) {
    out = {};
    out.scale = std::numeric_limits<float>::quiet_NaN();
    return sum;
  }
  from = std::max(from, 0x1p-100F);  // This keeps the scale and its inverse finite and normal.
  out.scale = from * (unit / to);
  const Vector inverse = Splat(to / from);
  // Adding this rounds to an integer, which is left in the low bits. NearestInt() is slower,
  // because it also handles overflow.
  const Vector shifter = Splat(0x1.8p23F);
  const hn::Rebind<std::remove_extent_t<decltype(out.codes)>, Floats> narrow;
#pragma GCC unroll 4
  for (int v = 0; v < kBlockVectors; ++v) {
    const Vector shifted = hn::MulAdd(inputs[v], inverse, shifter);
    const IntegerVector codes =
        hn::Sub(hn::BitCast(kIntegers, shifted), hn::BitCast(kIntegers, shifter));
    hn::StoreU(hn::DemoteTo(narrow, codes), narrow, out.codes + v * kLanes);
    sum = hn::Add(sum, codes);
  }
  return sum;
}

HWY_INLINE void RoundBlock(const Vector* inputs, WeightCoding coding, ByteInputs& out) {
  // As integers, magnitudes keep their order, and NaN is the largest.
  IntegerVector bits = hn::Zero(kIntegers);
#pragma GCC unroll 4
  for (int v = 0; v < kBlockVectors; ++v) {
    bits = hn::Max(bits, hn::BitCast(kIntegers, hn::Abs(inputs[v])));
  }
  const auto largest = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kIntegers, bits)));
  const IntegerVector sum = StoreCodes(inputs, largest, 127, coding.unit, out);
  out.correction = -coding.offset * hn::GetLane(hn::SumOfLanes(kIntegers, sum));
}

HWY_INLINE void RoundBlock(const Vector* inputs, WeightCoding coding, WordInputs& out) {
  // Each term is divided by the depth, so that finite inputs have a finite mean.
  Vector mean = hn::Zero(kFloats);
#pragma GCC unroll 4
  for (int v = 0; v < kBlockVectors; ++v) {
    mean = hn::MulAdd(hn::Abs(inputs[v]), Splat(1.0F / kBlockDepth), mean);
  }
  // One less leaves room for rounding every input up.
  constexpr int kMeanCode = (1 << 15) / kBlockDepth - 1;
  StoreCodes(inputs, SumOf(mean), kMeanCode, coding.unit, out);
}

template <typename Inputs>
void RoundRow(const QuantizedMatrix& matrix, int expert, const Rows& in, int row,
              WeightCoding coding, std::byte* prepared) {
  const float* from = in.Row(row);
  const size_t chunk_stride = in.Offset(kChunkColumns);
  const int32_t* order =
      matrix.input_order.empty() ? nullptr : &matrix.input_order[int64_t{expert} * matrix.depth];
  auto* out = reinterpret_cast<Inputs*>(prepared);
  for (int first = 0, depth = matrix.depth; first < depth; first += kBlockDepth, ++out) {
    Vector inputs[kBlockVectors];
    const float* block = from + first / kChunkColumns * chunk_stride;
    size_t stride = chunk_stride;
    float reordered[kBlockDepth];
    if (order != nullptr) {
      for (int i = 0; i < kBlockDepth; ++i) reordered[i] = from[in.Offset(order[first + i])];
      block = reordered;
      stride = kChunkColumns;
    }
#pragma GCC unroll 4
    for (int v = 0; v < kBlockVectors; ++v) {
      const int i = v * kLanes;
      inputs[v] = hn::LoadU(kFloats, block + i / kChunkColumns * stride + i % kChunkColumns);
    }
    RoundBlock(inputs, coding, *out);
  }
}

inline void PrepareRow(const QuantizedMatrix& matrix, int expert, const Rows& in, int row,
                       std::byte* prepared) {
  const WeightFormat format = matrix.encoding.format;
  if (HasByteCodes(format)) {
    const float unit = format == WeightFormat::kFp8 ? 1.0F / kFp8Counts : 1;
    return RoundRow<WordInputs>(matrix, expert, in, row, {.unit = unit}, prepared);
  }
  const WeightCoding coding =
      format == WeightFormat::kMxfp4
          ? WeightCoding{.unit = 0.5F, .offset = kMxfp4Offset}
          : WeightCoding{.offset = matrix.encoding.has_zeros ? 1 : kInt4Midpoint};
  RoundRow<ByteInputs>(matrix, expert, in, row, coding, prepared);
}

}  // namespace rekindle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
