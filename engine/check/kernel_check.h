#pragma once

#include <span>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/check/forward_check.h"

namespace rekindle {

// Runs every kernel of `device` on small, ragged shapes, through the same calls that serving
// makes. An error names the first kernel that differs from the reference.
StatusOr<CheckedKernels> CheckKernels(Device& device, KvBlockFormat layout,
                                      KvType kv_type = KvType::k16Bit);

// Whether `got` is what SampleToken() gives, or would give had its sums been rounded otherwise.
Status CheckSample(std::span<const float> logits, const SampleSpec& sample,
                   const SampledToken& got);

}  // namespace rekindle
