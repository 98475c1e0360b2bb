#pragma once

#include <span>

#include "core/generator.h"
#include "engine/step.h"

namespace rekindle {

// Samples a token on the host, as SampleSpec describes. Thread-safe. For one build and SIMD target,
// the same arguments give the same result.
//
// `logits` must not be empty, and the edits and mask of `sample` must fit it. Any values are safe:
// NaN counts as minus infinity, logits of plus infinity share all the probability, and the result
// is token 0 if no token is possible. Log-probabilities are always finite, and at least
// kMinLogprob.
SampledToken SampleToken(std::span<const float> logits, const SampleSpec& sample);

// This stands for a probability of zero, as in OpenAI's API, because JSON has no infinity.
inline constexpr float kMinLogprob = -9999;

}  // namespace rekindle
