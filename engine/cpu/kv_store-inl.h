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
#include "engine/cpu/simd_kernels.h"
#include "engine/cpu/vector-inl.h"
#include "engine/program/kv_layout.h"

HWY_BEFORE_NAMESPACE();
namespace rekindle::cpu::HWY_NAMESPACE {

// Keys are stored transposed, so a key's elements lie kBlockTokens apart.
template <typename Element>
HWY_INLINE void StoreColumn(const Element (&elements)[kLanes], Element* to) {
  for (ptrdiff_t lane = 0; lane < kLanes; ++lane) to[lane * kBlockTokens] = elements[lane];
}

HWY_INLINE Vector LoadFinite(const float* from) {
  constexpr float kLargestHalf = 65504;
  const Vector value = hn::Load(kFloats, from);
  const Vector number = hn::IfThenZeroElse(hn::IsNaN(value), value);
  return hn::Min(hn::Max(number, Splat(-kLargestHalf)), Splat(kLargestHalf));
}

HWY_INLINE void Narrow(const float* from, Half* to) {
  const hn::Rebind<hwy::float16_t, Floats> halves;
  hn::StoreU(hn::DemoteTo(halves, LoadFinite(from)), halves, reinterpret_cast<hwy::float16_t*>(to));
}

inline void StoreHalves(const KvLayer& layer, const RotateTask& task, int head, const float* key,
                        const float* value) {
  const ptrdiff_t size = layer.layout.head_size;
  auto* keys = reinterpret_cast<Half*>(layer.kv.Keys(task.block, layer.layer, head));
  auto* values = reinterpret_cast<Half*>(layer.kv.Values(task.block, layer.layer, head));
  for (ptrdiff_t i = 0; i < size; i += kLanes) {
    Narrow(value + i, values + task.slot * size + i);
    Half narrowed[kLanes];
    Narrow(key + i, narrowed);
    StoreColumn(narrowed, keys + i * kBlockTokens + task.slot);
  }
}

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

// Writes the vector's scale, and returns the inverse of what it wrote. Rounding takes less than
// 2^-8 off a scale, so no code exceeds kLargestCode.
HWY_INLINE Vector StoreScale(const float* vector, ptrdiff_t size, uint16_t& scale) {
  Vector largest = hn::Zero(kFloats);
  for (ptrdiff_t i = 0; i < size; i += kLanes) {
    largest = hn::Max(largest, hn::Abs(LoadFinite(vector + i)));
  }
  const float exact = hn::GetLane(hn::MaxOfLanes(kFloats, largest)) / kLargestCode;
  scale = Bf16FromFloat(std::max(exact, kLeastScale));
  return Splat(1 / FloatFromBf16(scale));
}

HWY_INLINE void Narrow(const float* from, Vector inverse_scale, int8_t* to) {
  const hn::Rebind<int8_t, Floats> bytes;
  const auto codes = hn::NearestInt(hn::Mul(LoadFinite(from), inverse_scale));
  hn::StoreU(hn::DemoteTo(bytes, codes), bytes, to);
}

inline void StoreBytes(const KvLayer& layer, const RotateTask& task, int head, const float* key,
                       const float* value) {
  const ptrdiff_t size = layer.layout.head_size;
  auto* keys = reinterpret_cast<int8_t*>(layer.kv.Keys(task.block, layer.layer, head));
  auto* values = reinterpret_cast<int8_t*>(layer.kv.Values(task.block, layer.layer, head));
  uint16_t* scales = layer.kv.Scales(task.block, layer.layer, head) + task.slot;
  const Vector key_factor = StoreScale(key, size, scales[0]);
  const Vector value_factor = StoreScale(value, size, scales[kBlockTokens]);
  for (ptrdiff_t i = 0; i < size; i += kLanes) {
    Narrow(value + i, value_factor, values + task.slot * size + i);
    int8_t narrowed[kLanes];
    Narrow(key + i, key_factor, narrowed);
    StoreColumn(narrowed, keys + i * kBlockTokens + task.slot);
  }
}

}  // namespace rekindle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
