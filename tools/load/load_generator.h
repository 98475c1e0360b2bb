// Runs a workload against a server, for `rekindle bench`.
#pragma once

#include <cstdint>
#include <functional>

#include "tools/load/target_server.h"
#include "tools/report/run_report.h"

namespace rekindle {

struct LoadProgress {
  absl::Duration elapsed;
  int64_t in_flight = 0;
  int64_t ended = 0;  // This and the next two count only measured requests.
  int64_t failed = 0;
  int64_t output_tokens = 0;
};

// Sends one run's requests as they fall due, until all have ended or the target says to stop.
// `show` is called about ten times a second.
RunReport MeasureRun(TargetServer& target, const WorkloadSpec& spec, const ReportOptions& options,
                     const std::function<void(const LoadProgress&)>& show);

}  // namespace rekindle
