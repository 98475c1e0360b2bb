// The kernels around the experts' products: choosing a token's experts, and adding their results.
#if defined(REKINDLE_CPU_EXPERTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REKINDLE_CPU_EXPERTS_INL_H
#undef REKINDLE_CPU_EXPERTS_INL_H
#else
#define REKINDLE_CPU_EXPERTS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <limits>
#include <numbers>
#include <span>

#include "engine/cpu/simd_kernels.h"
#include "engine/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rekindle::cpu::HWY_NAMESPACE {

// This score marks an expert that was chosen already, or that does not exist.
inline constexpr float kUnavailable = -std::numeric_limits<float>::infinity();

// Copies the scores, and makes them finite so that each is above kUnavailable. NaN ranks lowest.
HWY_INLINE void CopyFiniteScores(const float* scores, int experts, float* to) {
  const Vector lowest = Splat(std::numeric_limits<float>::lowest());
  for (int i = 0; i < experts; i += kLanes) {
    Vector score = hn::Load(kFloats, scores + i);
    score = hn::IfThenElse(hn::IsNaN(score), lowest, score);
    score = hn::Min(hn::Max(score, lowest), hn::Neg(lowest));
    const auto exists = hn::FirstN(kFloats, std::min(kLanes, experts - i));
    hn::Store(hn::IfThenElse(exists, score, Splat(kUnavailable)), kFloats, to + i);
  }
}

HWY_INLINE Vector HighestScore(const float* scores, int experts) {
  Vector highest = Splat(kUnavailable);
  for (int i = 0; i < experts; i += kLanes)
    highest = hn::Max(highest, hn::Load(kFloats, scores + i));
  return hn::MaxOfLanes(kFloats, highest);
}

HWY_INLINE int FirstWithScore(const float* scores, Vector score) {
  for (int i = 0;; i += kLanes) {
    const intptr_t lane = hn::FindFirstTrue(kFloats, hn::Eq(hn::Load(kFloats, scores + i), score));
    if (lane >= 0) return i + static_cast<int>(lane);
  }
}

// Sets each expert's weight to the numerator of its softmax, and returns their sum.
HWY_INLINE float WeighBySoftmax(const float* scores, int experts, float* weights) {
  const Vector peak = HighestScore(scores, experts);
  Vector sums = hn::Zero(kFloats);
  for (int i = 0; i < experts; i += kLanes) {
    const Vector below_peak = hn::Sub(hn::Load(kFloats, scores + i), peak);
    const Vector weight = Exp2(hn::Mul(below_peak, Splat(std::numbers::log2e_v<float>)));
    hn::Store(weight, kFloats, weights + i);
    sums = hn::Add(sums, weight);
  }
  return SumOf(sums);
}

// Sets each expert's weight to the sigmoid of its score, and its score to that plus its bias.
HWY_INLINE void WeighBySigmoid(float* scores, const float* bias, int experts, float* weights) {
  for (int i = 0; i < experts; i += kLanes) {
    const Vector weight = Sigmoid(hn::Load(kFloats, scores + i));
    hn::Store(weight, kFloats, weights + i);
    hn::Store(hn::Add(weight, hn::LoadU(kFloats, bias + i)), kFloats, scores + i);
  }
  CopyFiniteScores(scores, experts, scores);
}

inline void Route(const RouteTask& task, int row) {
  const op::Route& op = task.op;
  const int experts = task.experts;
  const bool by_sigmoid = task.sigmoid_bias != nullptr;
  alignas(kCacheLineBytes) float open[kMaxExperts];
  alignas(kCacheLineBytes) float weights[kMaxExperts];
  CopyFiniteScores(task.scores.Row(row), experts, open);
  if (by_sigmoid) WeighBySigmoid(open, task.sigmoid_bias, experts, weights);
  float total = by_sigmoid ? 1 : WeighBySoftmax(open, experts, weights);

  int chosen[kMaxChosenExperts];
  float chosen_sum = 0;
  for (int& expert : std::span(chosen, op.top_k)) {
    expert = FirstWithScore(open, HighestScore(open, experts));
    open[expert] = kUnavailable;
    chosen_sum += weights[expert];
  }
  if (op.renormalizes) total = by_sigmoid ? chosen_sum + 1e-20F : chosen_sum;
  float* routing = task.out.Row(row);
  for (const int expert : std::span(chosen, op.top_k)) {
    int place = 0;
    for (const int other : std::span(chosen, op.top_k)) place += other < expert ? 1 : 0;
    routing[place] = static_cast<float>(expert);
    const float scale = task.expert_scales == nullptr ? 1 : task.expert_scales[expert];
    routing[op.top_k + place] = weights[expert] / total * op.share_scale * scale;
  }
}

inline float SigmoidOfDot(const float* weights, const float* row, int width) {
  Vector sums = hn::Zero(kFloats);
  for (int i = 0; i < width; i += kLanes) {
    sums =
        hn::MulAdd(hn::LoadU(kFloats, weights + i), hn::Load(kFloats, row + TiledOffset(i)), sums);
  }
  return hn::GetLane(Sigmoid(hn::SumOfLanes(kFloats, sums)));
}

inline void AddRows(const float* start, std::span<const ScaledRow> terms, int width, float* out) {
  for (int i = 0; i < width; i += kLanes) {
    Vector sum = start == nullptr ? hn::Zero(kFloats) : hn::Load(kFloats, start + i);
    for (const ScaledRow& term : terms) {
      sum = hn::MulAdd(hn::Load(kFloats, term.values + i), Splat(term.scale), sum);
    }
    hn::Store(sum, kFloats, out + i);
  }
}

}  // namespace rekindle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
