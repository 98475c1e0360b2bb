#include "engine/sampling/logit_scans.h"

#include <algorithm>
#include <array>
#include <cstddef>

// Highway compiles this file once for each SIMD target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/sampling/logit_scans.cc"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rekindle::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kMaxLanes = 16;
using Floats = hn::CappedTag<float, kMaxLanes>;
using Vector = hn::Vec<Floats>;

constexpr float kImpossible = -std::numeric_limits<float>::infinity();

// Past the end, the lanes hold minus infinity.
HWY_INLINE Vector LoadAt(std::span<const float> logits, size_t at) {
  const Floats d;
  if (HWY_LIKELY(at + hn::Lanes(d) <= logits.size())) return hn::LoadU(d, &logits[at]);
  std::array<float, kMaxLanes> padded{};
  padded.fill(kImpossible);
  std::ranges::copy(logits.subspan(at), padded.begin());
  return hn::LoadU(d, padded.data());
}

HWY_INLINE Vector UpdateShares(Vector logits, const SoftmaxParams& softmax,
                               float inverse_temperature) {
  const Floats d;
  const auto kept = hn::Ge(logits, hn::Set(d, softmax.floor));
  if (hn::AllFalse(d, kept)) return hn::Zero(d);
  const Vector peak = hn::Set(d, softmax.peak);
  const Vector exponent = hn::Mul(hn::Sub(logits, peak), hn::Set(d, inverse_temperature));
  // A smaller weight could never be sampled, and would be subnormal, which is slow.
  const auto counts = hn::And(kept, hn::Ge(exponent, hn::Set(d, -80.0F)));
  const Vector weight = hn::Exp(d, hn::IfThenElseZero(counts, exponent));
  // The peak's own exponent is NaN if the peak or the inverse temperature is infinite.
  return hn::IfThenElse(hn::Eq(logits, peak), hn::Set(d, 1.0F), hn::IfThenElseZero(counts, weight));
}

float Largest(std::span<const float> logits) {
  const Floats d;
  Vector largest = hn::Set(d, kImpossible);
  for (size_t at = 0; at < logits.size(); at += hn::Lanes(d)) {
    const Vector next = LoadAt(logits, at);
    largest = hn::IfThenElse(hn::Gt(next, largest), next, largest);  // Max() may pass NaN on.
  }
  return hn::GetLane(hn::MaxOfLanes(d, largest));
}

float Sum(std::span<const float> logits, const SoftmaxParams& softmax) {
  const Floats d;
  const float inverse_temperature = 1 / softmax.temperature;
  Vector sum = hn::Zero(d);
  for (size_t at = 0; at < logits.size(); at += hn::Lanes(d)) {
    sum = hn::Add(sum, UpdateShares(LoadAt(logits, at), softmax, inverse_temperature));
  }
  return hn::GetLane(hn::SumOfLanes(d, sum));
}

void WeighEach(std::span<const float> logits, const SoftmaxParams& softmax,
               std::vector<float>& weights) {
  const Floats d;
  weights.resize(logits.size() + kMaxLanes);
  for (size_t at = 0; at < logits.size(); at += hn::Lanes(d)) {
    hn::StoreU(UpdateShares(LoadAt(logits, at), softmax, 1 / softmax.temperature), d, &weights[at]);
  }
  weights.resize(logits.size());
}

void Keep(std::span<const float> logits, float low, float high, std::vector<float>& kept) {
  const Floats d;
  size_t count = kept.size();
  kept.resize(count + logits.size() + kMaxLanes);
  for (size_t at = 0; at < logits.size(); at += hn::Lanes(d)) {
    const Vector next = LoadAt(logits, at);
    const auto wanted = hn::And(hn::Ge(next, hn::Set(d, low)), hn::Le(next, hn::Set(d, high)));
    if (!hn::AllFalse(d, wanted)) count += hn::CompressStore(next, wanted, d, &kept[count]);
  }
  kept.resize(count);
}

}  // namespace
}  // namespace rekindle::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rekindle {

HWY_EXPORT(Largest);
HWY_EXPORT(Sum);
HWY_EXPORT(WeighEach);
HWY_EXPORT(Keep);

float LargestLogit(std::span<const float> logits) { return HWY_DYNAMIC_DISPATCH(Largest)(logits); }

float SumOfWeights(std::span<const float> logits, const SoftmaxParams& softmax) {
  return HWY_DYNAMIC_DISPATCH(Sum)(logits, softmax);
}

std::vector<float> WeightsOf(std::span<const float> logits, const SoftmaxParams& softmax) {
  std::vector<float> weights;
  HWY_DYNAMIC_DISPATCH(WeighEach)(logits, softmax, weights);
  return weights;
}

void KeepLogits(std::span<const float> logits, float low, float high, std::vector<float>& kept) {
  HWY_DYNAMIC_DISPATCH(Keep)(logits, low, high, kept);
}

}  // namespace rekindle
#endif
