// The kernels' definitions, written as plainly as possible and in double precision.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/token.h"
#include "engine/backend.h"

namespace rekindle {

// Returns a device that only holds weights for ReferenceLogits().
std::unique_ptr<Device> NewReferenceDevice();

// Returns the logits of one whole sequence, as [token][vocab]. `network` must hold a reference
// device's weights. KV is rounded to half precision, and saturates at its largest value.
std::vector<double> ReferenceLogits(const Network& network, std::span<const Token> tokens);

}  // namespace rekindle
