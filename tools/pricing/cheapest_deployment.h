// Finds the deployment that meets the targets at one load for the fewest dollars an hour.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/base/status.h"
#include "tools/pricing/price_model.h"
#include "tools/workload/workload_spec.h"

namespace rekindle {

// Every combination of a count of GPUs and a size of each tier. No list is empty, and each ascends.
struct SizingCandidates {
  std::vector<int> gpus;
  std::vector<int64_t> host_bytes;  // Of a node.
  std::vector<int64_t> nvme_bytes;
};

// The counts up to `most` that spread evenly over the fewest nodes that hold them.
std::vector<int> GpuCounts(int most, int gpus_per_node);

// How candidates are run and priced.
struct SizingSetup {
  SimulatedDeployment deployment;  // Its `gpus_per_node` is the most that a node holds.
  ReportOptions options;
  PriceModel tariff;
  int seeds = 3;
};

struct CheapestDeployment {
  std::optional<RunReport> run;  // The first seed's, priced. Nothing if no candidate passes.
  int tried = 0;                 // The candidates that were simulated.
};

// Exact if more of anything never makes a passing candidate fail. Skips what a failure of a larger
// candidate or the best price so far rules out. A good `guess_gpus` saves runs. Logs each one.
StatusOr<CheapestDeployment> FindCheapest(const SizingSetup& trial,
                                          const SizingCandidates& candidates,
                                          const WorkloadSpec& spec, int guess_gpus = 1);

}  // namespace rekindle
