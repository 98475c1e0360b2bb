#pragma once

#include "absl/functional/function_ref.h"
#include "frontend/grammar/grammar.h"

namespace rekindle {

using Int128 = __int128;

// Adds the part that spells any digit from `first` to `last` at `place`, where 0 is the last place.
using DigitSpelling =
    absl::FunctionRef<Grammar::NodeId(int place, int first, int last, Grammar::NodeId next)>;

// Adds a part that matches each number from `low` to `high`, written with `places` digits in
// `base`. It serves decimal integers, hexadecimal escapes and UTF-8 alike.
Grammar::NodeId AddDigitRange(Grammar& grammar, Int128 low, Int128 high, int places, int base,
                              DigitSpelling spell, Grammar::NodeId next);

}  // namespace rekindle
