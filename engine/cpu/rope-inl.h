// op::Rope for one token.
#if defined(REKINDLE_CPU_ROPE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REKINDLE_CPU_ROPE_INL_H
#undef REKINDLE_CPU_ROPE_INL_H
#else
#define REKINDLE_CPU_ROPE_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>

#include "engine/cpu/kv_store-inl.h"
#include "engine/cpu/rows-inl.h"
#include "engine/cpu/simd_kernels.h"

HWY_BEFORE_NAMESPACE();
namespace rekindle::cpu::HWY_NAMESPACE {

HWY_INLINE void NormAndRotate(const RopeLayer& layer, const float* rotations, const float* scale,
                              float* head) {
  const int size = layer.kv.group().head_size;
  if (scale != nullptr) {
    const NormedRow normed(head, size, layer.op.epsilon, scale, layer.op.scale_offset);
    for (int i = 0; i < size; i += kLanes) hn::Store(normed.At(i), kFloats, head + i);
  }
  const hn::CappedTag<float, kChunkColumns / 2> tag;
  const size_t pairs = layer.pairs;
  for (size_t i = 0; i < pairs; i += hn::Lanes(tag)) {
    const auto cosine = hn::LoadU(tag, rotations + i);
    const auto sine = hn::LoadU(tag, rotations + pairs + i);
    const auto x = hn::Load(tag, head + i);
    const auto y = hn::Load(tag, head + pairs + i);
    hn::Store(hn::NegMulAdd(y, sine, hn::Mul(x, cosine)), tag, head + i);
    hn::Store(hn::MulAdd(x, sine, hn::Mul(y, cosine)), tag, head + pairs + i);
  }
  if (layer.kv.group().type == KvType::k8Bit) ApplyHadamard(head, size);
}

inline void RotateAndStore(const RopeLayer& layer, int row, const BlockPages& blocks,
                           int position) {
  const KvGroup& shape = layer.kv.group();
  const ptrdiff_t size = shape.head_size;
  const float* rotations = layer.rotations.Row(row);
  float* qkv = layer.qkv.Row(row);
  for (int head = 0; head < shape.heads; ++head) {
    NormAndRotate(layer, rotations, layer.query_scale, qkv + head * size);
  }
  for (int head = 0; head < shape.kv_heads; ++head) {
    const KvWriter writer(layer.kv, blocks, position, head);
    float* key = qkv + (shape.heads + head) * size;
    // The value is stored first, since it may be the key as it is before the rotation.
    const float* value = layer.op.values_from_keys ? key : key + shape.kv_heads * size;
    writer.StoreValue(value, layer.op.normalizes_values
                                 ? InverseRms(value, shape.head_size, layer.op.epsilon)
                                 : Splat(1));
    NormAndRotate(layer, rotations, layer.key_scale, key);
    writer.StoreKey(key);
  }
}

}  // namespace rekindle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
