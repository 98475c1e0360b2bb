// Kernels that work on one token at a time: norms, RoPE, and storing KV.
#if defined(REKINDLE_CPU_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REKINDLE_CPU_ROWS_INL_H
#undef REKINDLE_CPU_ROWS_INL_H
#else
#define REKINDLE_CPU_ROWS_INL_H
#endif

#include <hwy/highway.h>

#include <cmath>

#include "engine/cpu/kv_store-inl.h"
#include "engine/cpu/simd_kernels.h"
#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rekindle::cpu::HWY_NAMESPACE {

// `values` is padded with zeros to whole vectors.
HWY_INLINE Vector InverseRms(const float* values, int count, float epsilon) {
  Vector squares = hn::Zero(kFloats);
  for (int i = 0; i < count; i += kLanes) {
    const Vector value = hn::Load(kFloats, values + i);
    squares = hn::MulAdd(value, value, squares);
  }
  return Splat(1 / std::sqrt(SumOf(squares) / static_cast<float>(count) + epsilon));
}

HWY_INLINE Vector Normed(const float* values, Vector inverse_rms, const float* scale) {
  return hn::Mul(hn::Mul(hn::Load(kFloats, values), inverse_rms), hn::LoadU(kFloats, scale));
}

inline void AddAndNorm(const NormTask& task, int row) {
  const int width = task.width;
  float* residual = task.residual.Row(row);
  if (task.addend.data != nullptr) {
    const float* addend = task.addend.Row(row);
    const Vector factor = Splat(task.addend_scale);
    for (int i = 0; i < width; i += kLanes) {
      const Vector sum =
          hn::MulAdd(hn::Load(kFloats, addend + i), factor, hn::Load(kFloats, residual + i));
      hn::Store(sum, kFloats, residual + i);
    }
  }
  const Vector inverse_rms = InverseRms(residual, width, task.epsilon);
  const float* scale = task.scale;
  float* out = task.out.Row(row);
  for (int i = 0; i < width; i += kLanes) {
    hn::Store(Normed(residual + i, inverse_rms, scale + i), kFloats, out + TiledOffset(i));
  }
}

HWY_INLINE void NormAndRotate(const RotateTask& task, const float* scale, int size, float* head) {
  const float* rotations = task.rotations;
  if (scale != nullptr) {
    const Vector inverse_rms = InverseRms(head, size, task.epsilon);
    for (int i = 0; i < size; i += kLanes) {
      hn::Store(Normed(head + i, inverse_rms, scale + i), kFloats, head + i);
    }
  }
  const hn::CappedTag<float, kChunkColumns / 2> tag;
  const size_t half = size / 2;
  for (size_t i = 0; i < half; i += hn::Lanes(tag)) {
    const auto cosine = hn::LoadU(tag, rotations + i);
    const auto sine = hn::LoadU(tag, rotations + half + i);
    const auto x = hn::Load(tag, head + i);
    const auto y = hn::Load(tag, head + half + i);
    hn::Store(hn::NegMulAdd(y, sine, hn::Mul(x, cosine)), tag, head + i);
    hn::Store(hn::MulAdd(x, sine, hn::Mul(y, cosine)), tag, head + half + i);
  }
}

inline void RotateAndStore(const KvLayer& layer, const RotateTask& task) {
  const KvGroup& layout = layer.layout;
  const bool compact = layout.type == KvType::k8Bit;
  const ptrdiff_t size = layout.head_size;
  for (int head = 0; head < layout.heads + layout.kv_heads; ++head) {
    const float* scale = head < layout.heads ? task.query_scale : task.key_scale;
    NormAndRotate(task, scale, layout.head_size, task.qkv + head * size);
    if (compact) ApplyHadamard(task.qkv + head * size, layout.head_size);
  }
  for (int head = 0; head < layout.kv_heads; ++head) {
    const float* key = task.qkv + (layout.heads + head) * size;
    const float* value = key + layout.kv_heads * size;
    (compact ? StoreBytes : StoreHalves)(layer, task, head, key, value);
  }
}

}  // namespace rekindle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
