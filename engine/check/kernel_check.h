#pragma once

#include <set>
#include <span>
#include <vector>

#include "core/base/status.h"
#include "engine/backend.h"
#include "engine/check/forward_check.h"
#include "engine/models/example_hybrid.h"

namespace rekindle {

// Names the kernels to check. Those of a dense model with 16-bit weights are always included.
struct KernelSet {
  KvType kv_type = KvType::k16Bit;
  std::set<WeightFormat> packed{};     // The formats of the packed matrices outside the experts.
  std::set<WeightFormat> experts{};    // The formats of the experts' matrices.
  std::vector<HybridShape> hybrids{};  // These stand for the kernels of windows and states.
};

// Returns every kernel that `program` can reach, whatever its steps are.
KernelSet KernelsUsedBy(const Program& program);
KernelSet AllKernels(KvType kv_type = KvType::k16Bit);

// Runs the kernels on `device` with small shapes that do not fill its tiles evenly, through the
// same calls that serving makes. An error names the first kernel that differs from the reference.
StatusOr<CheckedKernels> CheckKernels(Device& device, KvBlockFormat format,
                                      const KernelSet& kernels = {});

// Fails unless `got` is what SampleToken() gives, or would give if its sums were rounded
// differently.
Status CheckSample(std::span<const float> logits, const SampleSpec& sample,
                   const SampledToken& got);

}  // namespace rekindle
