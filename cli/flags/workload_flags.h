// The flags that `bench` and `simulate` share.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "cli/flags/flag.h"
#include "tools/workload/workload_spec.h"

namespace rekindle {

// Values given as "1,2,4": one run for each. Empty if the flag is absent.
using Sweep = std::vector<double>;

// What the flags say. A command may fill in defaults of its own before PlanRuns().
struct WorkloadSettings {
  std::optional<Scenario> scenario;
  std::optional<std::filesystem::path> trace;
  Sweep concurrency;
  Sweep rate;
  Sweep users;
  Sweep copies;
  std::optional<ArrivalPattern> arrivals;  // Of `rate`.
  Sweep input_tokens;
  Sweep output_tokens;
  std::optional<int> document_tokens;
  std::optional<int> turns;
  std::optional<absl::Duration> think_time;
  std::optional<int> requests;
  std::optional<absl::Duration> duration;
  std::optional<absl::Duration> warmup;
  std::optional<absl::Duration> cooldown;
  std::optional<int> seed;
};

std::vector<Flag> WorkloadFlags(WorkloadSettings& settings);

// A spec for each combination of swept values, all with the same seed. Reads the trace. Without
// --requests or --duration, a trace runs to its end and a scenario for a length that suits its
// load.
StatusOr<std::vector<WorkloadSpec>> PlanRuns(const WorkloadSettings& settings);

}  // namespace rekindle
