// How far a correct kernel's result may be from the reference's, given the same inputs.
#pragma once

#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/check/reference.h"

namespace rekindle {

// Compares one row, allowing for BF16 and for `slack`, which is empty or has one entry for each
// element. Returns the worst error as a fraction of the tolerance, or the first that exceeds it.
StatusOr<double> CompareRow(std::span<const float> got, std::span<const float> wanted,
                            std::span<const float> slack = {});

// Does the same for one row of a kRouting value. Of two experts whose scores differ by no more than
// a rounding error, either may be chosen.
using SharesOfChosen = absl::FunctionRef<std::vector<float>(std::span<const float> chosen)>;
StatusOr<double> CompareRouting(std::span<const float> got, std::span<const float> scores,
                                SharesOfChosen shares_of);

// Returns the slack for each element of the output of `op`, which `step` has just run. It covers
// what is rounded on the way into a product: a packed matrix's inputs, to 8 bits, what passes
// between an expert's two products, and the operands of a recurrence. It is empty for an operation
// that has nothing of the kind.
//
// An input row whose elements are only -c, 0 and c survives any scaling to 8 bits, so it gets no
// slack for that.
std::vector<float> ProductSlack(const Model& reference, ReferenceStep& step, const Op& op);

}  // namespace rekindle
