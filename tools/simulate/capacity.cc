#include "tools/simulate/capacity.h"

#include <cmath>
#include <future>
#include <vector>

#include "absl/strings/str_join.h"
#include "core/base/log.h"
#include "tools/simulate/simulation.h"
#include "tools/workload/workload.h"

namespace rekindle {
namespace {

constexpr double kAttainment = 0.9;
constexpr double kWorstP99Seconds = 15;
constexpr double kPrecision = 1.015;
constexpr double kFurthest = 1e4;  // A search goes at most this factor from its first load.

// The measured requests are counted in advance, as if answers took no time. Real answers move a few
// turns of each session into or out of the measured time, and this margin covers that.
constexpr double kRequestsMargin = 1.03;

// Returns the limits beyond which one run makes the average of all `seeds` miss the targets,
// whatever happens in the rest of that run and in the others.
EarlyStop EarlyStopFor(const WorkloadSpec& spec, int seeds) {
  if (!spec.requests && !OfferedRate(spec)) return {};
  double requests = spec.requests.value_or(0);
  if (!spec.requests) {
    Workload workload(spec);
    while (!workload.Done()) {
      const WorkloadRequest request = workload.Pop(workload.NextDue()).value();
      requests += request.is_measured ? kRequestsMargin : 0;
      workload.End(request.id, request.due, true);
    }
  }
  return {.misses = static_cast<int64_t>(seeds * (1 - kAttainment) * requests) + 1,
          .late = static_cast<int64_t>(0.01 * requests) + 1,
          .late_after = absl::Seconds(seeds * kWorstP99Seconds)};
}

std::string Describe(std::span<const RunReport> runs) {
  return absl::StrJoin(runs, "; ", [](std::string* text, const RunReport& run) {
    *text += fmt::format("{:.1f}% of requests, p99 {:.1f} s{}", 100 * run.slo_attainment,
                         run.ttft_s.p99, run.was_interrupted ? ", stopped early" : "");
  });
}

}  // namespace

StatusOr<std::vector<RunReport>> RunSeeds(const SimulatedDeployment& deployment, WorkloadSpec spec,
                                          const ReportOptions& options, int seeds) {
  std::vector<std::future<StatusOr<RunReport>>> pending;
  for (int i = 0; i < seeds; ++i, ++spec.seed) {
    pending.push_back(std::async(std::launch::async, [&, spec] {
      return Simulate(deployment, spec, options, EarlyStopFor(spec, seeds));
    }));
  }
  std::vector<RunReport> runs;
  for (auto& run : pending) {
    ASSIGN_OR_RETURN(runs.emplace_back(), run.get());
  }
  return runs;
}

bool MeetsTargets(std::span<const RunReport> runs) {
  double attainment = 0;
  double p99_s = 0;
  for (const RunReport& run : runs) {
    if (run.was_interrupted) return false;
    attainment += run.slo_attainment;
    p99_s += run.ttft_s.p99;
  }
  const auto count = static_cast<double>(runs.size());
  return attainment / count >= kAttainment && p99_s / count <= kWorstP99Seconds;
}

StatusOr<double> HighestPassingLoad(double start, bool whole,
                                    const std::function<StatusOr<bool>(double)>& passes,
                                    double lowest) {
  double passed = 0;
  std::optional<double> failed;
  double stride = kPrecision * kPrecision;
  for (double load = start;; stride = std::min(2.0, stride * stride)) {
    ASSIGN_OR_RETURN(const bool good, passes(load));
    if (good) {
      passed = load;
    } else {
      failed = load;
    }
    if (!failed) {
      if (load > start * kFurthest) return OutOfRange("no load tried misses the targets");
      load = whole ? std::ceil(load * stride) : load * stride;
    } else if (passed == 0) {
      load = whole ? std::floor(load / stride) : load / stride;
      if (load < std::max(lowest, start / kFurthest)) return 0;
    } else {
      load = whole ? std::round(std::sqrt(passed * *failed)) : std::sqrt(passed * *failed);
      if (*failed <= passed * kPrecision * (1 + 1e-9) || load == passed || load == *failed) {
        return passed;
      }
    }
  }
}

StatusOr<RunReport> FindCapacity(const SimulatedDeployment& deployment, const WorkloadSpec& spec,
                                 const ReportOptions& options, const CapacitySearch& search) {
  WorkloadSpec trial = spec;
  RunReport best;
  bool any_passed = false;
  const auto passes = [&](double load) -> StatusOr<bool> {
    trial.load = load;
    ASSIGN_OR_RETURN(const std::vector<RunReport> runs,
                     RunSeeds(deployment, trial, options, search.seeds));
    const bool good = MeetsTargets(runs);
    LogInfo("{}: {} the targets ({})", DescribeLoad(trial), good ? "meets" : "misses",
            Describe(runs));
    if (good || !any_passed) best = runs[0];
    any_passed = any_passed || good;
    return good;
  };
  ASSIGN_OR_RETURN(trial.load, HighestPassingLoad(spec.load, IsClosedLoop(spec), passes,
                                                  search.only_upward ? spec.load : 0));
  const bool in_users =
      spec.scenario == Scenario::kDocuments && spec.arrivals == ArrivalPattern::kUsers;
  best.capacity =
      in_users || !any_passed ? trial.load : OfferedRate(trial).value_or(best.requests_per_s);
  best.capacity_unit = in_users ? "users" : "requests/s";
  return best;
}

}  // namespace rekindle
