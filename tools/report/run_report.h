// The one definition of each figure that `bench` and `simulate` report.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "tools/report/gap_histogram.h"
#include "tools/report/run_cost.h"
#include "tools/workload/workload_spec.h"

namespace rekindle {

// Times count from the run's start.
struct RequestRecord {
  bool is_measured = true;  // False in warm-up and cool-down.
  absl::Duration due;       // Latencies count from here.
  absl::Duration sent;
  absl::Duration first_token;
  absl::Duration last_token;  // Or when it failed.
  int input_tokens = 0;
  int output_tokens = 0;
  std::optional<int> cached_tokens;  // If the server says.
  std::string failure;               // The cause; empty if it succeeded.
};

struct RunLog {
  std::vector<RequestRecord> records;  // In any order.
  GapHistogram gaps;                   // Of measured requests.
};

enum class MetricDefinitions {
  kGenAiPerf,
  kLlmPerf,  // TTFT is inside the per-token time, and throughput is of the whole run.
};

struct ReportOptions {
  MetricDefinitions definitions = MetricDefinitions::kGenAiPerf;
  absl::Duration slo_ttft = absl::Seconds(1);
  absl::Duration slo_itl = absl::Milliseconds(50);
};

struct RunReport {
  // Runs of one series are joined by a line in the charts. A driver may add to it, say a policy.
  std::string series;
  std::string load;
  double load_amount = 0;
  std::string load_unit;  // "users", "requests at once" or "requests/s".
  bool is_simulated = false;
  bool was_interrupted = false;
  uint64_t seed = 0;
  ReportOptions options;

  int64_t requests = 0;  // Measured, whether they failed or not.
  int64_t failed = 0;
  int64_t failed_unmeasured = 0;
  std::map<std::string, int64_t> failures;  // Of both kinds, by cause.
  double duration_s = 0;

  // Of the measured requests that succeeded.
  Distribution ttft_s;
  Distribution itl_s;  // Each request's mean.
  Distribution gap_s;  // Single gaps.
  Distribution e2e_s;
  Distribution send_lag_s;  // From due to sent: the driver's own delay.
  double mean_input_tokens = 0;
  double mean_output_tokens = 0;
  double output_tokens_per_s = 0;
  double user_tokens_per_s = 0;
  double requests_per_s = 0;
  std::optional<double> cached_fraction;
  double slo_attainment = 0;  // A failed request misses.

  std::optional<double> capacity;
  std::string capacity_unit;    // "users" or "requests/s".
  std::optional<RunCost> cost;  // Of all the runs of a report, or of none.
  // Further figures, under JSON field names such as "nvme_read_bytes_per_s".
  std::vector<std::pair<std::string, double>> extras;
  std::vector<std::string> warnings;  // What the driver saw that makes the figures doubtful.
};

RunReport Summarize(const WorkloadSpec& spec, const RunLog& log, const ReportOptions& options);

}  // namespace rekindle
