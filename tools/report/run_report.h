// Defines each figure that `bench` and `simulate` report, so that the two agree. TTFT is the time
// to the first token, and ITL the mean time between an answer's tokens.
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

// What happened to one request. Times count from the run's start.
struct RequestRecord {
  bool is_measured = true;  // False in warm-up and cool-down.
  absl::Duration due;       // Latencies count from here.
  absl::Duration sent;
  absl::Duration first_token;
  absl::Duration last_token;  // For a request that failed, this is when it did.
  int input_tokens = 0;
  int output_tokens = 0;
  std::optional<int> cached_tokens;  // This is set if the server reports it.
  std::string failure;               // Why it failed, or empty if it succeeded.
};

struct RunLog {
  std::vector<RequestRecord> records;  // In any order.
  GapHistogram gaps;                   // Only measured requests add to this.
};

enum class MetricDefinitions {
  kGenAiPerf,
  kLlmPerf,  // The time for each token includes TTFT, and throughput is taken over the whole run.
};

struct ReportOptions {
  MetricDefinitions definitions = MetricDefinitions::kGenAiPerf;
  absl::Duration slo_ttft = absl::Seconds(1);
  absl::Duration slo_itl = absl::Milliseconds(50);
};

struct RunReport {
  // The runs of one series are joined by a line in the charts. A driver may append to the name, for
  // example a policy.
  std::string series;
  std::string load;
  double load_amount = 0;
  std::string load_unit;  // "users", "requests at once" or "requests/s".
  bool is_simulated = false;
  bool was_interrupted = false;
  uint64_t seed = 0;
  ReportOptions options;

  int64_t requests = 0;  // The measured requests, whether or not they failed.
  int64_t failed = 0;
  int64_t failed_unmeasured = 0;
  std::map<std::string, int64_t> failures;  // Measured and unmeasured failures, by cause.
  double duration_s = 0;

  // The figures from here on describe the measured requests that succeeded.
  Distribution ttft_s;
  Distribution itl_s;  // This has one value for each request: its mean gap.
  Distribution gap_s;  // This has one value for each gap between two tokens.
  Distribution e2e_s;
  // The driver's own delay, from when a request was due until it was sent.
  Distribution send_lag_s;
  double mean_input_tokens = 0;
  double mean_output_tokens = 0;
  double output_tokens_per_s = 0;
  double user_tokens_per_s = 0;  // The mean, over the requests, of 1 / ITL.
  double requests_per_s = 0;
  std::optional<double> cached_fraction;  // The share of prompt tokens, if the server reports it.
  // The fraction that met both targets. A failed request counts as a miss.
  double slo_attainment = 0;

  // The highest load that meets the targets, if a search for it was made.
  std::optional<double> capacity;
  std::string capacity_unit;    // "users" or "requests/s".
  std::optional<RunCost> cost;  // Either all the runs of a report have this, or none has.
  // Further figures, under JSON field names such as "nvme_read_bytes_per_s".
  std::vector<std::pair<std::string, double>> extras;
  std::vector<std::string> warnings;  // What the driver saw that makes the figures doubtful.
};

RunReport Summarize(const WorkloadSpec& spec, const RunLog& log, const ReportOptions& options);

}  // namespace rekindle
