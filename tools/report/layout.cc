#include "tools/report/layout.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "tools/report/cost_layout.h"

namespace rekindle {
namespace {

constexpr size_t kCausesShown = 8;
constexpr double kNotableLagOfTtft = 0.05;
constexpr double kNotableLagSeconds = 0.005;

std::string Percent(double fraction) { return fmt::format("{:.1f}%", 100 * fraction); }

std::string Time(const Distribution& values, double Distribution::*figure) {
  return values.count > 0 ? FormatSeconds(values.*figure) : "-";
}

std::string Capacity(const RunReport& run) {
  return run.capacity ? FormatNumber(*run.capacity) + " " + run.capacity_unit : "-";
}

void AddFailures(const RunReport& run, std::vector<std::string>& warnings) {
  std::vector<std::pair<int64_t, std::string>> causes;
  for (const auto& [cause, count] : run.failures) causes.emplace_back(count, cause);
  std::sort(causes.rbegin(), causes.rend());
  int64_t others = 0;
  for (size_t i = 0; i < causes.size(); ++i) {
    if (i < kCausesShown) {
      warnings.push_back(fmt::format("{} failed: {}", causes[i].first, causes[i].second));
    } else {
      others += causes[i].first;
    }
  }
  if (others > 0) warnings.push_back(fmt::format("{} failed for other causes; see --json", others));
  if (run.failed_unmeasured > 0) {
    warnings.push_back(
        fmt::format("{} of these were in warm-up or cool-down", run.failed_unmeasured));
  }
}

}  // namespace

std::string FormatNumber(double value) {
  return std::abs(value) >= 99.95 ? fmt::format("{:.0f}", value) : fmt::format("{:.3g}", value);
}

std::string FormatSeconds(double seconds) {
  if (seconds >= 0.9995) return FormatNumber(seconds) + "s";
  return FormatNumber(std::round(seconds * 1e6) / 1e3) + "ms";
}

std::vector<std::vector<const RunReport*>> GroupBySeries(std::span<const RunReport> runs) {
  std::vector<std::vector<const RunReport*>> groups;
  for (const RunReport& run : runs) {
    const auto group = std::find_if(groups.begin(), groups.end(), [&](const auto& members) {
      return SeriesTitle(*members[0]) == SeriesTitle(run);
    });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(&run);
  }
  return groups;
}

std::string SeriesTitle(const RunReport& run) {
  return fmt::format(
      "{} ({}{})", run.series, run.is_simulated ? "simulated" : "measured",
      run.options.definitions == MetricDefinitions::kLlmPerf ? ", as LLMPerf does" : "");
}

TextTable ComparisonTable(std::span<const RunReport* const> runs) {
  const bool has_capacity =
      std::ranges::any_of(runs, [](const RunReport* run) { return run->capacity.has_value(); });
  TextTable table = {{"Load", "Requests", "Failed", "TTFT p50", "p99", "ITL p50", "p99", "E2E p50",
                      "Tokens/s", "Per user", "Req/s", "Cached", "In target"}};
  if (has_capacity) table.back().emplace_back("Capacity");
  for (const RunReport* run : runs) {
    table.push_back({run->load, std::to_string(run->requests), std::to_string(run->failed),
                     Time(run->ttft_s, &Distribution::p50), Time(run->ttft_s, &Distribution::p99),
                     Time(run->itl_s, &Distribution::p50), Time(run->itl_s, &Distribution::p99),
                     Time(run->e2e_s, &Distribution::p50), FormatNumber(run->output_tokens_per_s),
                     FormatNumber(run->user_tokens_per_s), FormatNumber(run->requests_per_s),
                     run->cached_fraction ? Percent(*run->cached_fraction) : "-",
                     Percent(run->slo_attainment)});
    if (has_capacity) table.back().push_back(Capacity(*run));
  }
  return table;
}

TextTable LatencyTable(const RunReport& run) {
  TextTable table = {{"", "mean", "p50", "p90", "p99", "max"}};
  const auto add = [&](const char* name, const Distribution& values) {
    table.push_back({name});
    for (const auto figure : {&Distribution::mean, &Distribution::p50, &Distribution::p90,
                              &Distribution::p99, &Distribution::max}) {
      table.back().push_back(Time(values, figure));
    }
  };
  add("Time to first token", run.ttft_s);
  add("Inter-token latency", run.itl_s);
  add("Single gaps", run.gap_s);
  add("End to end", run.e2e_s);
  return table;
}

TextTable Facts(const RunReport& run) {
  TextTable facts = {
      {"Requests",
       fmt::format("{} in {}, {} failed; {} a second", run.requests, FormatSeconds(run.duration_s),
                   run.failed, FormatNumber(run.requests_per_s))},
      {"Tokens a request", fmt::format("{} in, {} out", FormatNumber(run.mean_input_tokens),
                                       FormatNumber(run.mean_output_tokens))},
      {"Output tokens/s",
       fmt::format("{} in all, {} per user", FormatNumber(run.output_tokens_per_s),
                   FormatNumber(run.user_tokens_per_s))},
      {"Cached",
       run.cached_fraction ? Percent(*run.cached_fraction) + " of prompt tokens" : "not reported"},
      {"Within targets",
       fmt::format("{} (first token in {}, {} between tokens)", Percent(run.slo_attainment),
                   FormatSeconds(absl::ToDoubleSeconds(run.options.slo_ttft)),
                   FormatSeconds(absl::ToDoubleSeconds(run.options.slo_itl)))},
      {"Seed", std::to_string(run.seed)},
  };
  if (run.capacity) facts.push_back({"Capacity", Capacity(run)});
  if (run.cost) std::ranges::move(CostFacts(*run.cost), std::back_inserter(facts));
  for (const auto& [name, value] : run.extras) facts.push_back({name, FormatNumber(value)});
  return facts;
}

std::vector<std::string> Warnings(const RunReport& run) {
  std::vector<std::string> warnings;
  AddFailures(run, warnings);
  if (run.was_interrupted)
    warnings.emplace_back("stopped early, so slow requests are missing");
  else if (run.requests == 0)
    warnings.emplace_back("no request was due in the measured time");
  warnings.insert(warnings.end(), run.warnings.begin(), run.warnings.end());
  if (run.send_lag_s.mean > std::max(kNotableLagSeconds, kNotableLagOfTtft * run.ttft_s.mean)) {
    warnings.push_back(fmt::format("requests left {} late on average, which counts as latency",
                                   FormatSeconds(run.send_lag_s.mean)));
  }
  return warnings;
}

}  // namespace rekindle
