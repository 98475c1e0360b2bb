#pragma once

#include "absl/functional/function_ref.h"
#include "frontend/grammar/grammar.h"

namespace rekindle {

using Int128 = __int128;

// Adds to the grammar a part that matches any one digit from `first` to `last`, and returns it.
// `place` is the digit's place in its number, where 0 is the least significant.
using DigitSpelling =
    absl::FunctionRef<Grammar::NodeId(int place, int first, int last, Grammar::NodeId next)>;

// Adds a part that matches each number from `low` to `high`, written with exactly `places` digits
// in `base`. It is used for decimal integers, for hexadecimal escapes and for UTF-8.
Grammar::NodeId AddDigitRange(Grammar& grammar, Int128 low, Int128 high, int places, int base,
                              DigitSpelling spell, Grammar::NodeId next);

}  // namespace rekindle
