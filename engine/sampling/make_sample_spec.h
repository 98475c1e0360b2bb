// Turns a request's sampling parameters and history into the SampleSpec of its next token.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/generator.h"
#include "core/token.h"
#include "engine/step.h"

namespace rekindle {

// Whether the request's SampleSpec depends on which tokens were generated, and not only on how
// many. If so, it cannot be made until the previous token is known.
bool NeedsHistory(const GenerateRequest& request);

// Returns the SampleSpec for the token that follows `generated_count` output tokens, including
// those of `request.generated`. `generated` holds them, but may lack the newest unless
// NeedsHistory(request).
//
// The random number depends only on the seed and on the token's position in the whole sequence, so
// a stream that is preempted, or resumed elsewhere, samples what it would have sampled anyway. If
// the constraint allows nothing but stop tokens, that overrides `min_tokens`.
//
// `mask` is what the request's constraint allows after `generated`, or is empty if it has none.
// Every token that `request` names must be below `vocab`.
SampleSpec MakeSampleSpec(const GenerateRequest& request, std::span<const Token> generated,
                          int generated_count, int vocab, std::vector<uint32_t> mask = {});

}  // namespace rekindle
