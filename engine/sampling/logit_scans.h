// The sampler's SIMD loops. In all of them NaN counts as minus infinity.
#pragma once

#include <limits>
#include <span>
#include <vector>

namespace rekindle {

// A token whose logit is below this is impossible.
inline constexpr float kLowestLogit = std::numeric_limits<float>::lowest();

// Turns logits into weights. A token's weight is its probability divided by the likeliest token's.
struct SoftmaxParams {
  float peak = 0;  // The largest logit, which may be plus infinity.
  float temperature = 1;
  float floor = kLowestLogit;  // Logits below this weigh nothing.
};

float LargestLogit(std::span<const float> logits);

// The sum is taken in single precision, so pass only a few hundred logits at a time.
float SumOfWeights(std::span<const float> logits, const SoftmaxParams& softmax);

std::vector<float> WeightsOf(std::span<const float> logits, const SoftmaxParams& softmax);

// Appends the logits from `low` to `high`, inclusive, to `kept`. `low` is at least kLowestLogit.
void KeepLogits(std::span<const float> logits, float low, float high, std::vector<float>& kept);

}  // namespace rekindle
