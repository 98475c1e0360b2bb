#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "frontend/grammar/grammar.h"

namespace rekindle::fuzz {

// A random text of the grammar, unless the walk grows long or costly or needs a token. Conditions
// on counters and marks can leave an arbitrary grammar without a way on, but never a schema's.
std::optional<std::string> WalkGrammar(const Grammar& grammar, uint32_t seed,
                                       bool may_be_stuck = true);

}  // namespace rekindle::fuzz
