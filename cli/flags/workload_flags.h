// The flags that describe a workload, which `bench` and `simulate` share.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "cli/flags/flag.h"
#include "tools/workload/workload_spec.h"

namespace rekindle {

// The values of a flag that takes a list such as "1,2,4", each of which makes one run. It is empty
// if the flag was not given.
using Sweep = std::vector<double>;

// The values of the workload flags. A command may fill in its own defaults before it calls
// PlanRuns().
struct WorkloadSettings {
  std::optional<Scenario> scenario;
  std::optional<std::filesystem::path> trace;
  Sweep concurrency;
  Sweep rate;
  Sweep users;
  Sweep copies;
  std::optional<ArrivalPattern> arrivals;  // How the requests of `rate` are spaced.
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

// Returns a spec for each combination of the swept values, all with the same seed. It reads the
// trace, if there is one. Without --requests or --duration, a trace runs to its end, and a scenario
// runs for a length that suits its load.
StatusOr<std::vector<WorkloadSpec>> PlanRuns(const WorkloadSettings& settings);

}  // namespace rekindle
