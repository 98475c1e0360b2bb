// Converts one token's key and value to their stored type, and writes them to their page. What is
// stored is always finite, because attention multiplies masked values by zero.
#if defined(REKINDLE_CPU_KV_STORE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REKINDLE_CPU_KV_STORE_INL_H
#undef REKINDLE_CPU_KV_STORE_INL_H
#else
#define REKINDLE_CPU_KV_STORE_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>

#include "engine/bf16.h"
#include "engine/cpu/page_pool.h"
#include "engine/cpu/vector-inl.h"
#include "engine/program/kv_layout.h"

HWY_BEFORE_NAMESPACE();
namespace rekindle::cpu::HWY_NAMESPACE {

// Applies the rotation of KvType::k8Bit, as a fast Walsh-Hadamard transform.
inline void ApplyHadamard(float* head, int size) {
  const int run = HadamardSize(size);
  const float factor = 1 / std::sqrt(static_cast<float>(run));
  for (float* x = head; x != head + size; x += 4) {
    const float sums[] = {x[0] + x[1], x[0] - x[1], x[2] + x[3], x[2] - x[3]};
    for (int i = 0; i < 2; ++i) {
      x[i] = (sums[i] + sums[i + 2]) * factor;
      x[i + 2] = (sums[i] - sums[i + 2]) * factor;
    }
  }
  const hn::CappedTag<float, 4> tag;
  for (int gap = 4; gap < run; gap *= 2) {
    for (int first = 0; first < size; first += 2 * gap) {
      for (float* x = head + first; x != head + first + gap; x += hn::Lanes(tag)) {
        const auto low = hn::Load(tag, x);
        const auto high = hn::Load(tag, x + gap);
        hn::Store(hn::Add(low, high), tag, x);
        hn::Store(hn::Sub(low, high), tag, x + gap);
      }
    }
  }
}

// Writes one token's key and value in one head.
class KvWriter {
 public:
  KvWriter(const KvLayer& layer, const BlockPages& blocks, int position, int head)
      : compact_(layer.group().type == KvType::k8Bit),
        size_(layer.group().head_size),
        slot_(position % kBlockTokens),
        values_(layer.Values(blocks, position, head)),
        keys_(layer.Keys(blocks, position, head)),
        scales_(layer.Scales(blocks, position, head)) {}

  // Stores value * factor.
  HWY_INLINE void StoreValue(const float* value, Vector factor) const {
    const Vector inverse_scale = StoreScale(value, factor, kBlockTokens + slot_);
    for (ptrdiff_t i = 0; i < size_; i += kLanes) {
      const Vector elements = LoadFinite(value + i, factor);
      if (compact_) {
        Narrow(elements, inverse_scale, reinterpret_cast<int8_t*>(values_) + slot_ * size_ + i);
      } else {
        Narrow(elements, inverse_scale, reinterpret_cast<Half*>(values_) + slot_ * size_ + i);
      }
    }
  }

  HWY_INLINE void StoreKey(const float* key) const {
    compact_ ? StoreColumn<int8_t>(key) : StoreColumn<Half>(key);
  }

 private:
  static HWY_INLINE Vector LoadFinite(const float* from, Vector factor) {
    constexpr float kLargestHalf = 65504;
    const Vector value = hn::Mul(hn::Load(kFloats, from), factor);
    const Vector number = hn::IfThenZeroElse(hn::IsNaN(value), value);
    return hn::Min(hn::Max(number, Splat(-kLargestHalf)), Splat(kLargestHalf));
  }

  static HWY_INLINE void Narrow(Vector elements, Vector /*inverse_scale*/, Half* to) {
    const hn::Rebind<hwy::float16_t, Floats> halves;
    hn::StoreU(hn::DemoteTo(halves, elements), halves, reinterpret_cast<hwy::float16_t*>(to));
  }

  static HWY_INLINE void Narrow(Vector elements, Vector inverse_scale, int8_t* to) {
    const hn::Rebind<int8_t, Floats> bytes;
    hn::StoreU(hn::DemoteTo(bytes, hn::NearestInt(hn::Mul(elements, inverse_scale))), bytes, to);
  }

  // With 8 bits, this writes the scale of vector * factor, and returns the inverse of what it
  // wrote. Rounding takes less than 2^-8 off a scale, so no code exceeds kLargestCode.
  HWY_INLINE Vector StoreScale(const float* vector, Vector factor, ptrdiff_t index) const {
    if (!compact_) return Splat(1);
    Vector largest = hn::Zero(kFloats);
    for (ptrdiff_t i = 0; i < size_; i += kLanes) {
      largest = hn::Max(largest, hn::Abs(LoadFinite(vector + i, factor)));
    }
    const float exact = hn::GetLane(hn::MaxOfLanes(kFloats, largest)) / kLargestCode;
    scales_[index] = Bf16FromFloat(std::max(exact, kLeastScale));
    return Splat(1 / FloatFromBf16(scales_[index]));
  }

  // Keys are stored transposed, so a key's elements lie kBlockTokens apart.
  template <typename Element>
  HWY_INLINE void StoreColumn(const float* key) const {
    const Vector inverse_scale = StoreScale(key, Splat(1), slot_);
    Element* to = reinterpret_cast<Element*>(keys_) + slot_;
    for (ptrdiff_t i = 0; i < size_; i += kLanes) {
      Element narrowed[kLanes];
      Narrow(LoadFinite(key + i, Splat(1)), inverse_scale, narrowed);
      for (ptrdiff_t lane = 0; lane < kLanes; ++lane)
        to[(i + lane) * kBlockTokens] = narrowed[lane];
    }
  }

  const bool compact_;
  const ptrdiff_t size_;
  const ptrdiff_t slot_;
  std::byte* const values_;
  std::byte* const keys_;
  uint16_t* const scales_;
};

}  // namespace rekindle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
