#include "tools/pricing/cheapest_deployment.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/base/log.h"
#include "tools/report/cost_layout.h"
#include "tools/simulate/capacity.h"

namespace rekindle {
namespace {

int NodesFor(int gpus, int gpus_per_node) { return (gpus + gpus_per_node - 1) / gpus_per_node; }

struct Candidate {
  auto operator<=>(const Candidate&) const = default;
  bool Within(const Candidate& other) const {
    return gpus <= other.gpus && host_bytes <= other.host_bytes && nvme_bytes <= other.nvme_bytes;
  }

  int gpus = 0;
  int64_t host_bytes = 0;
  int64_t nvme_bytes = 0;
};

class Searcher {
 public:
  Searcher(const SizingSetup& setup, const std::vector<int>& counts, const WorkloadSpec& spec)
      : setup_(setup), counts_(counts), spec_(spec) {}

  // Runs those candidates with these tier sizes that might beat the best so far.
  Status Improve(int64_t host_bytes, int64_t nvme_bytes, int guess_gpus) {
    const auto with = [&](int index) { return Candidate{counts_[index], host_bytes, nvme_bytes}; };
    // These are indices into `counts_`, and the search is between them. No count up to `failed`
    // meets the targets. The count at `passed` either meets them or is too dear to win.
    int failed = -1;
    int passed = 0;
    while (passed < std::ssize(counts_) && MightWin(with(passed))) ++passed;
    // Once there is a price to beat, the search starts with the most GPUs that could beat it,
    // because a failure there rules out all the others.
    int next =
        best_ ? passed - 1
              : static_cast<int>(std::ranges::lower_bound(counts_, guess_gpus) - counts_.begin());
    for (int stride = 1; failed + 1 < passed; stride *= 2) {
      next = std::clamp(next, failed + 1, passed - 1);
      ASSIGN_OR_RETURN(const bool passes, Passes(with(next)));
      (passes ? passed : failed) = next;
      const int middle = (failed + passed) / 2;
      next = passes ? std::max(next - stride, middle) : std::min(next + stride, middle);
    }
    // More GPUs hold more prefixes, so they can save more in electricity than they cost.
    for (int i = passed; i < std::ssize(counts_) && MightWin(with(i)); ++i) {
      RETURN_IF_ERROR(Passes(with(i)).status());
    }
    return OkStatus();
  }

  CheapestDeployment result() const { return {best_, static_cast<int>(outcomes_.size())}; }

 private:
  SimulatedDeployment DeploymentOf(const Candidate& candidate) const {
    SimulatedDeployment deployment = setup_.deployment;
    HardwareProfile& hardware = deployment.hardware;
    deployment.nodes = NodesFor(candidate.gpus, static_cast<int>(hardware.gpus_per_node));
    hardware.gpus_per_node = candidate.gpus / deployment.nodes;
    hardware.host_cache = candidate.host_bytes;
    hardware.nvme_cache = candidate.nvme_bytes;
    return deployment;
  }

  double best_dollars() const { return best_ ? best_->cost->dollars_per_hour.total() : HUGE_VAL; }

  bool MightWin(const Candidate& candidate) const {
    return setup_.price_model.LeastDollarsPerHour(EquipmentOf(DeploymentOf(candidate))) <
           best_dollars();
  }

  StatusOr<bool> Passes(const Candidate& candidate) {
    if (outcomes_.contains(candidate)) return outcomes_.at(candidate);
    for (const auto& [other, passed] : outcomes_) {
      if (!passed && candidate.Within(other)) return false;
    }
    const SimulatedDeployment deployment = DeploymentOf(candidate);
    ASSIGN_OR_RETURN(std::vector<RunReport> runs,
                     RunSeeds(deployment, spec_, setup_.options, setup_.seeds));
    const bool passes = outcomes_[candidate] = MeetsTargets(runs);
    RunReport& run = runs[0];
    setup_.price_model.Price(deployment, run);
    LogInfo("{} on {}: {} the targets ({:.1f}% of requests)", run.load,
            DescribeEquipment(run.cost->equipment), passes ? "meets" : "misses",
            100 * run.slo_attainment);
    if (passes && run.cost->dollars_per_hour.total() < best_dollars()) best_ = std::move(run);
    return passes;
  }

  const SizingSetup& setup_;
  const std::vector<int>& counts_;
  const WorkloadSpec& spec_;
  std::map<Candidate, bool> outcomes_;
  std::optional<RunReport> best_;
};

}  // namespace

std::vector<int> GpuCounts(int most, int gpus_per_node) {
  std::vector<int> counts;
  for (int gpus = 1; gpus <= most; ++gpus) {
    if (gpus % NodesFor(gpus, gpus_per_node) == 0) counts.push_back(gpus);
  }
  return counts;
}

StatusOr<CheapestDeployment> FindCheapest(const SizingSetup& setup,
                                          const SizingCandidates& candidates,
                                          const WorkloadSpec& spec, int guess_gpus) {
  Searcher searcher(setup, candidates.gpus, spec);
  // The largest tiers are tried first, because their failures rule out the most.
  for (auto nvme = candidates.nvme_bytes.rbegin(); nvme != candidates.nvme_bytes.rend(); ++nvme) {
    for (auto host = candidates.host_bytes.rbegin(); host != candidates.host_bytes.rend(); ++host) {
      RETURN_IF_ERROR(searcher.Improve(*host, *nvme, guess_gpus));
    }
  }
  return searcher.result();
}

}  // namespace rekindle
