// Finds a deployment's capacity, which is the highest load at which it meets its latency targets.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "core/base/status.h"
#include "tools/report/run_report.h"
#include "tools/simulate/simulation_context.h"
#include "tools/workload/workload_spec.h"

namespace rekindle {

// Runs `seeds` simulations in parallel, with the spec's seed and those after it. A run stops early
// once it has done so badly that MeetsTargets() must fail.
StatusOr<std::vector<RunReport>> RunSeeds(const SimulatedDeployment& deployment, WorkloadSpec spec,
                                          const ReportOptions& options, int seeds);

// Returns whether, on average over the runs, 90% of requests met both latency targets and the p99
// time to the first token was within 15 s.
bool MeetsTargets(std::span<const RunReport> runs);

// Searches outwards from `start`, and returns the highest load that passes, to within 1.5%. If
// `whole` is true it tries only whole numbers. Returns zero if no load down to `lowest` passes. The
// result is always the last load for which `passes` returned true.
StatusOr<double> HighestPassingLoad(double start, bool whole,
                                    const std::function<StatusOr<bool>(double)>& passes,
                                    double lowest = 0);

struct CapacitySearch {
  int seeds = 3;
  // If this is set and the spec's own load misses the targets, the capacity is given as zero.
  bool only_upward = false;
};

// Searches over several seeds at once, from the spec's load, and logs each load tried. Returns the
// first seed's run at the capacity, or at the lowest load tried if the capacity is zero.
StatusOr<RunReport> FindCapacity(const SimulatedDeployment& deployment, const WorkloadSpec& spec,
                                 const ReportOptions& options, const CapacitySearch& search = {});

}  // namespace rekindle
