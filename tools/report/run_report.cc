#include "tools/report/run_report.h"

#include <algorithm>
#include <numeric>

namespace rekindle {
namespace {

double Ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

// Percentiles interpolate between ranks, as NumPy's do.
Distribution Describe(std::vector<double> values) {
  if (values.empty()) return {};
  std::sort(values.begin(), values.end());
  const auto count = static_cast<double>(values.size());
  const auto percentile = [&](double fraction) {
    const double rank = fraction * (count - 1);
    const auto below = static_cast<size_t>(rank);
    const double above = values[std::min(below + 1, values.size() - 1)];
    return values[below] + (above - values[below]) * (rank - static_cast<double>(below));
  };
  return {.count = std::ssize(values),
          .mean = std::accumulate(values.begin(), values.end(), 0.0) / count,
          .p50 = percentile(0.5),
          .p90 = percentile(0.9),
          .p99 = percentile(0.99),
          .max = values.back()};
}

absl::Duration Ttft(const RequestRecord& record) { return record.first_token - record.due; }
absl::Duration EndToEnd(const RequestRecord& record) { return record.last_token - record.due; }

std::optional<absl::Duration> Itl(const RequestRecord& record, MetricDefinitions definitions) {
  if (definitions == MetricDefinitions::kLlmPerf) {
    return EndToEnd(record) / std::max(record.output_tokens, 1);
  }
  if (record.output_tokens < 2) return std::nullopt;
  return (record.last_token - record.first_token) / (record.output_tokens - 1);
}

// The ITL target always applies to the time between tokens, whichever definition is reported.
bool MeetsTargets(const RequestRecord& record, const ReportOptions& options) {
  return Ttft(record) <= options.slo_ttft &&
         Itl(record, MetricDefinitions::kGenAiPerf).value_or(absl::ZeroDuration()) <=
             options.slo_itl;
}

void CountRequests(const RunLog& log, RunReport& report) {
  for (const RequestRecord& record : log.records) {
    report.requests += record.is_measured;
    if (record.failure.empty()) continue;
    ++(record.is_measured ? report.failed : report.failed_unmeasured);
    ++report.failures[record.failure];
  }
}

double MeasuredSeconds(const WorkloadSpec& spec, const RunLog& log, MetricDefinitions definitions) {
  absl::Duration start = absl::InfiniteDuration();
  absl::Duration end;
  for (const RequestRecord& record : log.records) {
    if (!record.is_measured) continue;
    start = std::min(start, definitions == MetricDefinitions::kLlmPerf ? spec.warmup : record.due);
    end = std::max(end, record.last_token);
  }
  return end > start ? absl::ToDoubleSeconds(end - start) : 0;
}

using Records = std::vector<const RequestRecord*>;

void AddLatencies(const Records& served, RunReport& report) {
  const auto seconds_of = [&](auto figure) {
    std::vector<double> values;
    for (const RequestRecord* record : served) {
      const std::optional<absl::Duration> time = figure(*record);
      if (time) values.push_back(absl::ToDoubleSeconds(*time));
    }
    return values;
  };
  report.ttft_s = Describe(seconds_of(Ttft));
  report.e2e_s = Describe(seconds_of(EndToEnd));
  report.send_lag_s = Describe(seconds_of([](const auto& one) { return one.sent - one.due; }));
  std::vector<double> itls =
      seconds_of([&](const auto& one) { return Itl(one, report.options.definitions); });
  report.itl_s = Describe(itls);

  // An answer that came in one piece has no speed, and is left out.
  std::erase(itls, 0.0);
  double speeds = 0;
  for (const double itl : itls) speeds += 1 / itl;
  report.user_tokens_per_s = Ratio(speeds, static_cast<double>(itls.size()));
}

void AddTotals(const Records& served, RunReport& report) {
  double input = 0, output = 0, cached = 0, within_targets = 0;
  bool cached_is_known = false;
  for (const RequestRecord* record : served) {
    input += record->input_tokens;
    output += record->output_tokens;
    // Some servers leave the count out when it is zero.
    cached += record->cached_tokens.value_or(0);
    cached_is_known |= record->cached_tokens.has_value();
    within_targets += MeetsTargets(*record, report.options);
  }
  const auto count = static_cast<double>(served.size());
  report.mean_input_tokens = Ratio(input, count);
  report.mean_output_tokens = Ratio(output, count);
  report.output_tokens_per_s = Ratio(output, report.duration_s);
  report.requests_per_s = Ratio(count, report.duration_s);
  if (cached_is_known) report.cached_fraction = Ratio(cached, input);
  report.slo_attainment = Ratio(within_targets, static_cast<double>(report.requests));
}

// With both a warm-up and a cool-down, the server works on unmeasured requests during the measured
// period too. Counting only the measured ones, until the last of them ends, would understate the
// throughput. So this counts every request that ends within the period.
void UseSteadyThroughput(const RunLog& log, RunReport& report) {
  absl::Duration start = absl::InfiniteDuration();
  absl::Duration end;
  for (const RequestRecord& record : log.records) {
    if (!record.is_measured) continue;
    start = std::min(start, record.due);
    end = std::max(end, record.due);
  }
  double requests = 0, tokens = 0;
  for (const RequestRecord& record : log.records) {
    if (!record.failure.empty() || record.last_token <= start || record.last_token > end) continue;
    ++requests;
    tokens += record.output_tokens;
  }
  if (requests == 0) return;
  report.duration_s = absl::ToDoubleSeconds(end - start);
  report.requests_per_s = requests / report.duration_s;
  report.output_tokens_per_s = tokens / report.duration_s;
}

}  // namespace

RunReport Summarize(const WorkloadSpec& spec, const RunLog& log, const ReportOptions& options) {
  RunReport report;
  report.series = DescribeWorkload(spec);
  report.load = DescribeLoad(spec);
  report.load_amount = OfferedRate(spec).value_or(spec.load);
  report.load_unit = spec.arrivals == ArrivalPattern::kUsers ? "users"
                     : IsClosedLoop(spec)                    ? "requests at once"
                                                             : "requests/s";
  report.seed = spec.seed;
  report.options = options;
  report.duration_s = MeasuredSeconds(spec, log, options.definitions);
  report.gap_s = log.gaps.Summarize();
  CountRequests(log, report);

  Records served;
  for (const RequestRecord& record : log.records) {
    if (record.is_measured && record.failure.empty()) served.push_back(&record);
  }
  AddLatencies(served, report);
  AddTotals(served, report);
  if (options.definitions == MetricDefinitions::kGenAiPerf &&
      std::min(spec.warmup, spec.cooldown) > absl::ZeroDuration()) {
    UseSteadyThroughput(log, report);
  }
  return report;
}

}  // namespace rekindle
