#pragma once

#include <functional>
#include <span>
#include <vector>

#include "core/base/status.h"
#include "tools/report/run_report.h"
#include "tools/simulate/simulation_context.h"
#include "tools/workload/workload_spec.h"

namespace rekindle {

// Runs the spec's seed and those after it at once. A run that has sunk their average stops early.
StatusOr<std::vector<RunReport>> RunSeeds(const SimulatedDeployment& deployment, WorkloadSpec spec,
                                          const ReportOptions& options, int seeds);

// Whether, on average over the runs, 90% of requests met both targets and p99 TTFT was within 15 s.
bool MeetsTargets(std::span<const RunReport> runs);

// The highest load that passes, to 1.5% or to one if loads are `whole`, searching out from `start`.
// Zero if none down to `lowest` does. The last load for which `passes` said yes is the result.
StatusOr<double> HighestPassingLoad(double start, bool whole,
                                    const std::function<StatusOr<bool>(double)>& passes,
                                    double lowest = 0);

struct CapacitySearch {
  int seeds = 3;
  bool only_upward =
      false;  // If the spec's load misses the targets, the capacity is given as zero.
};

// Searches over several seeds at once, from the spec's load, and logs each load tried. Gives the
// first seed's run at the capacity, or at the lowest load tried if the capacity is zero.
StatusOr<RunReport> FindCapacity(const SimulatedDeployment& deployment, const WorkloadSpec& spec,
                                 const ReportOptions& options, const CapacitySearch& search = {});

}  // namespace rekindle
