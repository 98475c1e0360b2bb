// The buying question: what costs least at each load, and from what load does NVMe pay?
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

// `specs`, one at least, differ only in their load. Adds loads below the lowest at which NVMe pays,
// to find where it starts to, within 5%. NVMe pays if the cheapest deployment has some. Having none
// is searched whether or not `candidates` lists it.
StatusOr<SizingResult> SizeDeployment(const SizingSetup& trial, const SizingCandidates& candidates,
                                      std::span<const WorkloadSpec> specs);

}  // namespace rekindle
