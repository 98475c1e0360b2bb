// Turns a request's sampling parameters and history into the `Draw` of its next token.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/generator.h"
#include "core/token.h"
#include "engine/step.h"

namespace rekindle {

// Whether a draw depends on which tokens were generated, and not only on how many. If so, it
// cannot be planned until the token before it is known.
bool NeedsHistory(const GenerateRequest& request);

// Plans the draw that follows `generated_count` output tokens, those of `request.generated`
// included. `generated` holds them; it may lack the newest unless NeedsHistory(request).
//
// The random number depends only on the seed and the token's position in the whole sequence, so a
// stream that is preempted, or resumed elsewhere, draws what it would have drawn. Where the
// constraint allows nothing but stop tokens, it overrides `min_tokens`.
//
// `mask` is what the request's constraint allows after `generated`, or empty if it has none.
// Every token that `request` names must be below `vocab`.
SampleSpec MakeSampleSpec(const GenerateRequest& request, std::span<const Token> generated,
                          int generated_count, int vocab, std::vector<uint32_t> mask = {});

}  // namespace rekindle
