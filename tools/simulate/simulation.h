// The entry point of the simulator.
#pragma once

#include <cstdint>
#include <limits>

#include "core/base/status.h"
#include "tools/report/run_report.h"
#include "tools/simulate/simulation_context.h"
#include "tools/workload/workload_spec.h"

namespace rekindle {

// Limits on how many measured requests may do badly before a run stops early.
struct EarlyStop {
  int64_t misses = std::numeric_limits<int64_t>::max();  // Those that miss a latency target.
  int64_t late = std::numeric_limits<int64_t>::max();    // Those whose TTFT is over `late_after`.
  absl::Duration late_after = absl::InfiniteDuration();
};

// Runs the workload against the production router, scheduler and cache, on modelled hardware and a
// virtual clock. The same arguments give the same report. A run that passes either limit of
// `early_stop` ends there, and is marked as interrupted. An Internal error means that an invariant
// of the production code broke. Several threads may each run a simulation at once.
StatusOr<RunReport> Simulate(const SimulatedDeployment& deployment, const WorkloadSpec& spec,
                             const ReportOptions& options, EarlyStop early_stop = {});

}  // namespace rekindle
