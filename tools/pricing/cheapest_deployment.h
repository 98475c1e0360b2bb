// Finds the deployment that meets the targets at one load for the fewest dollars an hour.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/base/status.h"
#include "tools/pricing/price_model.h"
#include "tools/workload/workload_spec.h"

namespace rekindle {

// The deployments to try: every combination of a number of GPUs and a size of each tier. Each list
// must be ascending and not empty.
struct SizingCandidates {
  std::vector<int> gpus;
  std::vector<int64_t> host_bytes;  // Both sizes are for one node.
  std::vector<int64_t> nvme_bytes;
};

// Returns the numbers of GPUs, up to `most`, that divide evenly among the fewest nodes that hold
// them.
std::vector<int> GpuCounts(int most, int gpus_per_node);

// How candidates are run and priced.
struct SizingSetup {
  SimulatedDeployment deployment;  // Its `gpus_per_node` is the most that a node holds.
  ReportOptions options;
  PriceModel price_model;
  int seeds = 3;
};

struct CheapestDeployment {
  // The first seed's run, with its cost. It is empty if no candidate meets the targets.
  std::optional<RunReport> run;
  int tried = 0;  // The number of candidates that were simulated.
};

// Skips the candidates that are smaller than one that failed, or that cannot beat the best price so
// far. The result is therefore exact if more of anything never makes a passing candidate fail. A
// good `guess_gpus` saves runs. Each candidate that is simulated is logged.
StatusOr<CheapestDeployment> FindCheapest(const SizingSetup& setup,
                                          const SizingCandidates& candidates,
                                          const WorkloadSpec& spec, int guess_gpus = 1);

}  // namespace rekindle
