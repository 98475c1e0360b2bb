#pragma once

#include <span>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/check/forward_check.h"

namespace rekindle {

// Runs every kernel of `device` on small shapes that do not fill its tiles evenly, through the same
// calls that serving makes. An error names the first kernel that differs from the reference.
StatusOr<CheckedKernels> CheckKernels(Device& device, KvBlockFormat format,
                                      KvType kv_type = KvType::k16Bit);

// Fails unless `got` is what SampleToken() gives, or would give if its sums were rounded
// differently.
Status CheckSample(std::span<const float> logits, const SampleSpec& sample,
                   const SampledToken& got);

}  // namespace rekindle
