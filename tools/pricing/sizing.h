// Sizes a deployment: which one costs least at each load, and from what load does NVMe pay for
// itself?
#pragma once

#include <span>
#include <vector>

#include "tools/pricing/cheapest_deployment.h"
#include "tools/report/sizing_advice.h"

namespace rekindle {

struct SizingResult {
  // At each load, the cheapest deployment with NVMe and the cheapest without, where there is one.
  std::vector<RunReport> runs;
  SizingAdvice advice;
};

// There must be at least one spec, and the specs may differ only in their load. NVMe pays at a load
// if the cheapest deployment has some. To find the load from which it pays, to within 5%, this also
// tries loads that no spec has. Deployments without NVMe are searched whether or not `candidates`
// lists them.
StatusOr<SizingResult> SizeDeployment(const SizingSetup& setup, const SizingCandidates& candidates,
                                      std::span<const WorkloadSpec> specs);

}  // namespace rekindle
