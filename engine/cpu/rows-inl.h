// The norms, sums and gates, which work on one token at a time.
#if defined(REKINDLE_CPU_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REKINDLE_CPU_ROWS_INL_H
#undef REKINDLE_CPU_ROWS_INL_H
#else
#define REKINDLE_CPU_ROWS_INL_H
#endif

#include <hwy/highway.h>

#include <cmath>

#include "engine/cpu/simd_kernels.h"
#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rekindle::cpu::HWY_NAMESPACE {

HWY_INLINE Vector InverseRms(Vector squares, int count, float epsilon) {
  return Splat(1 / std::sqrt(SumOf(squares) / static_cast<float>(count) + epsilon));
}

// `values` is padded with zeros to whole vectors.
HWY_INLINE Vector InverseRms(const float* values, int count, float epsilon) {
  Vector squares = hn::Zero(kFloats);
  for (int i = 0; i < count; i += kLanes) {
    const Vector value = hn::Load(kFloats, values + i);
    squares = hn::MulAdd(value, value, squares);
  }
  return InverseRms(squares, count, epsilon);
}

// Reads RMSNorm(values) * (scale + scale_offset), or the values themselves if `scale` is null.
class NormedRow {
 public:
  HWY_INLINE NormedRow(const float* values, int width, float epsilon, const float* scale,
                       float scale_offset = 0)
      : values_(values),
        scale_(scale),
        inverse_rms_(scale == nullptr ? Splat(1) : InverseRms(values, width, epsilon)),
        // Adding minus zero changes no number, whereas adding zero would change minus zero.
        offset_(Splat(scale_offset == 0 ? -0.0F : scale_offset)) {}

  HWY_INLINE Vector At(int column) const {
    const Vector value = hn::Load(kFloats, values_ + column);
    if (scale_ == nullptr) return value;
    return hn::Mul(hn::Mul(value, inverse_rms_),
                   hn::Add(hn::LoadU(kFloats, scale_ + column), offset_));
  }

 private:
  const float* const values_;
  const float* const scale_;
  const Vector inverse_rms_;
  const Vector offset_;
};

inline void AddAndNorm(const NormTask& task, int row) {
  const int width = task.width;
  float* residual = task.residual.Row(row);
  if (task.addend.rows.data != nullptr) {
    const NormedRow addend(task.addend.rows.Row(row), width, task.op.epsilon, task.addend.norm);
    const Vector addend_scale = Splat(task.op.addend_scale);
    const Vector sum_scale = Splat(task.sum_scale);
    for (int i = 0; i < width; i += kLanes) {
      const Vector sum = hn::MulAdd(addend.At(i), addend_scale, hn::Load(kFloats, residual + i));
      hn::Store(hn::Mul(sum, sum_scale), kFloats, residual + i);
    }
  }
  const NormedRow normed(residual, width, task.op.epsilon, task.scale, task.op.scale_offset);
  float* out = task.out.Row(row);
  for (int i = 0; i < width; i += kLanes) hn::Store(normed.At(i), kFloats, out + TiledOffset(i));
}

inline void AddTerms(const SumTask& task, int row) {
  const int width = task.width;
  const Rows layout = task.out;
  float* out = layout.Row(row);
  const NormedRow first(task.first.rows.Row(row), width, task.epsilon, task.first.norm);
  for (int i = 0; i < width; i += kLanes) hn::Store(first.At(i), kFloats, out + layout.Offset(i));
  if (task.second.rows.data == nullptr) return;
  const NormedRow second(task.second.rows.Row(row), width, task.epsilon, task.second.norm);
  for (int i = 0; i < width; i += kLanes) {
    float* sum = out + layout.Offset(i);
    hn::Store(hn::Add(hn::Load(kFloats, sum), second.At(i)), kFloats, sum);
  }
}

inline void GateAndNorm(const GatedNormTask& task, int row) {
  const int run = task.op.run_columns;
  const bool gates_first = task.op.gates_first;
  for (int first = 0; first < task.width; first += run) {
    const float* in = task.in.Row(row) + first;
    const float* gate = task.gate.Row(row) + first;
    const float* scale = task.scale.data() + first % task.scale.size();
    float* out = task.out.Row(row) + TiledOffset(first);
    // The two orders differ only in whether the gate counts toward the RMS.
    Vector squares = hn::Zero(kFloats);
    for (int i = 0; i < run; i += kLanes) {
      const Vector value = hn::Load(kFloats, in + i);
      const Vector gated = hn::Mul(value, Silu(hn::Load(kFloats, gate + i)));
      const Vector measured = gates_first ? gated : value;
      squares = hn::MulAdd(measured, measured, squares);
      hn::Store(hn::Mul(gated, hn::LoadU(kFloats, scale + i)), kFloats, out + TiledOffset(i));
    }
    const Vector inverse_rms = InverseRms(squares, run, task.op.epsilon);
    for (int i = 0; i < run; i += kLanes) Scale(out + TiledOffset(i), inverse_rms);
  }
}

inline void ApplyGate(const float* gate, int width, float* row) {
  for (int i = 0; i < width; i += kLanes) {
    Scale(row + TiledOffset(i), Sigmoid(hn::Load(kFloats, gate + i)));
  }
}

}  // namespace rekindle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
