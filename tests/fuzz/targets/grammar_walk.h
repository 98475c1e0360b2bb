#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "frontend/grammar/grammar.h"

namespace rekindle::fuzz {

// Returns a random text that the grammar accepts. Returns nothing if the walk grows too long or too
// costly, or must match a kToken node. In an arbitrary grammar, the conditions on counters and
// marks can leave no way forward. That must never happen in a schema's grammar, so pass false for
// `may_be_stuck` to crash if it does.
std::optional<std::string> WalkGrammar(const Grammar& grammar, uint32_t seed,
                                       bool may_be_stuck = true);

}  // namespace rekindle::fuzz
