#pragma once

#include <cstdint>
#include <limits>

#include "core/base/status.h"
#include "tools/report/run_report.h"
#include "tools/simulate/simulation_context.h"
#include "tools/workload/workload_spec.h"

namespace rekindle {

// How many measured requests may do badly.
struct EarlyStop {
  int64_t misses = std::numeric_limits<int64_t>::max();  // Of either target.
  int64_t late = std::numeric_limits<int64_t>::max();    // No first token within `late_after`.
  absl::Duration late_after = absl::InfiniteDuration();
};

// Runs `spec` against the production scheduler, block pool, tier bookkeeping, directory and
// placement on a virtual clock. The same arguments give the same report. A run that
// passes either limit of `patience` ends there, and is marked interrupted. An Internal error means
// that an invariant of that code broke.
StatusOr<RunReport> Simulate(const SimulatedDeployment& deployment, const WorkloadSpec& spec,
                             const ReportOptions& options, EarlyStop patience = {});

}  // namespace rekindle
