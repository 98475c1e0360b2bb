#pragma once

#include <span>

#include "core/generator.h"
#include "engine/step.h"

namespace rekindle {

// Draws a token on the host, as `Draw` specifies. Thread-safe. The same arguments give the same
// result for one build and SIMD target.
//
// `draw`'s edits and mask must fit `logits`, which is not empty. Any values are safe: NaN counts as
// minus infinity, logits of plus infinity share all the probability, and if no token is possible
// the result is token 0. Log-probabilities are always finite, at least kMinLogprob.
SampledToken SampleToken(std::span<const float> logits, const SampleSpec& sample);

// Stands for a probability of zero, as in OpenAI's API: JSON has no infinity.
inline constexpr float kMinLogprob = -9999;

}  // namespace rekindle
