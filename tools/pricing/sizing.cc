#include "tools/pricing/sizing.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "core/base/units.h"
#include "tools/report/cost_layout.h"

namespace rekindle {
namespace {

constexpr double kPrecision = 1.05;
// The search goes down to the lowest given load divided by this.
constexpr double kFurthestDown = 64;

double Dollars(const RunReport& run) { return run.cost->dollars_per_hour.total(); }

std::string Sizes(const std::vector<int64_t>& sizes) {
  return absl::StrJoin(sizes, " or ", [](std::string* text, int64_t size_bytes) {
    *text += size_bytes > 0 ? FormatSize(size_bytes) : "0";
  });
}

// The cheapest deployments with and without NVMe at one load.
struct Pair {
  bool nvme_pays() const { return with && (!without || Dollars(*with) < Dollars(*without)); }

  std::optional<RunReport> with;
  std::optional<RunReport> without;
};

class Sizer {
 public:
  Sizer(const SizingSetup& setup, const SizingCandidates& candidates, const WorkloadSpec& spec)
      : setup_(setup), with_(candidates), without_(candidates), spec_(spec) {
    std::erase(with_.nvme_bytes, 0);
    without_.nvme_bytes = {0};
  }

  Status Add(double load) {
    if (IsClosedLoop(spec_)) load = std::max(1.0, std::round(load));
    if (pairs_.contains(load)) return OkStatus();
    Pair pair;
    if (!with_.nvme_bytes.empty()) {
      ASSIGN_OR_RETURN(pair.with, Search(load, with_, &Pair::with));
    }
    ASSIGN_OR_RETURN(pair.without, Search(load, without_, &Pair::without));
    pairs_[load] = std::move(pair);
    return OkStatus();
  }

  // Halves the load until NVMe does not pay, and then bisects.
  Status NarrowBreakEven() {
    const double lowest = pairs_.begin()->first / kFurthestDown;
    for (size_t known = 0; known < pairs_.size();) {
      known = pairs_.size();
      const auto paying = FirstPaying();
      if (paying == pairs_.end()) break;
      const double above = paying->first;
      if (paying == pairs_.begin()) {
        if (above > lowest) RETURN_IF_ERROR(Add(above / 2));
      } else if (const double below = std::prev(paying)->first; above > below * kPrecision) {
        RETURN_IF_ERROR(Add(std::sqrt(above * below)));
      }
    }
    return OkStatus();
  }

  SizingResult Answer(const std::set<double>& given) const {
    SizingResult answer;
    SizingAdvice& advice = answer.advice;
    for (const auto& [load, pair] : pairs_) {
      for (const bool has_nvme : {true, false}) {
        const std::optional<RunReport>& run = has_nvme ? pair.with : pair.without;
        if (!run) continue;
        if (has_nvme == pair.nvme_pays()) advice.cheapest_runs.push_back(answer.runs.size());
        answer.runs.emplace_back(*run).series +=
            has_nvme ? ", cheapest with NVMe" : ", cheapest without NVMe";
      }
      if (given.contains(load)) advice.findings.push_back(Choice(load, pair));
    }
    advice.findings.push_back(BreakEven());
    if (FirstPaying() != pairs_.end()) {
      advice.nvme_pays_from = FirstPaying()->second.with->load_amount;
    }
    advice.searched = Searched();
    return answer;
  }

 private:
  using Pairs = std::map<double, Pair>;

  WorkloadSpec At(double load) const {
    WorkloadSpec spec = spec_;
    spec.load = load;
    return spec;
  }

  // The first guess is that the GPUs grow in proportion to the load, from the nearest load below.
  StatusOr<std::optional<RunReport>> Search(double load, const SizingCandidates& candidates,
                                            std::optional<RunReport> Pair::*side) {
    double guess = 1;
    for (const auto& [other, pair] : pairs_) {
      const std::optional<RunReport>& run = pair.*side;
      if (run && other < load) guess = run->cost->equipment.gpus * load / other;
    }
    guess = std::min<double>(guess, candidates.gpus.back());
    ASSIGN_OR_RETURN(CheapestDeployment cheapest,
                     FindCheapest(setup_, candidates, At(load), static_cast<int>(guess)));
    tried_ += cheapest.tried;
    return std::move(cheapest.run);
  }

  Pairs::const_iterator FirstPaying() const {
    return std::ranges::find_if(pairs_, [](const auto& one) { return one.second.nvme_pays(); });
  }

  std::string Name(double load) const {
    const WorkloadSpec spec = At(load);
    const std::optional<double> rate = OfferedRate(spec);
    return rate ? FormatNumber(*rate) + " requests/s" : DescribeLoad(spec);
  }

  std::string Choice(double load, const Pair& pair) const {
    const bool pays = pair.nvme_pays();
    const std::optional<RunReport>& best = pays ? pair.with : pair.without;
    const std::optional<RunReport>& other = pays ? pair.without : pair.with;
    if (!best) {
      return fmt::format(
          "For {}, nothing searched meets the targets; raise --max-gpus or the "
          "targets.",
          Name(load));
    }
    const auto offer = [](const RunReport& run) {
      return fmt::format("{}, at {} dollars an hour", DescribeEquipment(run.cost->equipment),
                         FormatNumber(Dollars(run)));
    };
    std::string choice = fmt::format("For {}: {}.", Name(load), offer(*best));
    if (with_.nvme_bytes.empty()) return choice;
    return fmt::format("{} {} NVMe: {}.", choice, pays ? "Without" : "With",
                       other ? offer(*other) : "nothing searched meets the targets");
  }

  std::string BreakEven() const {
    if (with_.nvme_bytes.empty()) return "No NVMe was searched; give sizes with --try-nvme-cache.";
    const auto paying = FirstPaying();
    if (paying == pairs_.end()) {
      return fmt::format("NVMe pays at no load tried, up to {}.", Name(pairs_.rbegin()->first));
    }
    std::string text =
        fmt::format("NVMe pays from {}, {}.", Name(paying->first),
                    paying == pairs_.begin() ? "the lowest load tried"
                                             : "and not at " + Name(std::prev(paying)->first));
    std::vector<std::string> gaps;
    for (auto above = paying; above != pairs_.end(); ++above) {
      if (above->second.without && !above->second.nvme_pays()) gaps.push_back(Name(above->first));
    }
    if (!gaps.empty()) text += " Nor does it pay at " + absl::StrJoin(gaps, " or ") + ".";
    return text;
  }

  std::string Searched() const {
    const HardwareProfile& hardware = setup_.deployment.hardware;
    std::vector<int64_t> nvme_bytes = with_.nvme_bytes;
    nvme_bytes.insert(nvme_bytes.begin(), 0);
    return fmt::format(
        "Searched: up to {} GPUs, at most {} in a node; for each node, host cache of {}, and NVMe "
        "of {} at the profile's rates; {}. Over all loads, {} of {} candidates were simulated, "
        "with {} seed{}; the rest cost more, or are smaller than one that missed the targets.",
        with_.gpus.back(), hardware.gpus_per_node, Sizes(with_.host_bytes), Sizes(nvme_bytes),
        hardware.shared_cache > 0 ? FormatSize(hardware.shared_cache) + " of shared volume"
                                  : "no shared volume",
        tried_, pairs_.size() * with_.gpus.size() * with_.host_bytes.size() * nvme_bytes.size(),
        setup_.seeds, setup_.seeds == 1 ? "" : "s");
  }

  const SizingSetup& setup_;
  SizingCandidates with_;
  SizingCandidates without_;
  const WorkloadSpec& spec_;
  Pairs pairs_;  // By load.
  int tried_ = 0;
};

}  // namespace

StatusOr<SizingResult> SizeDeployment(const SizingSetup& setup, const SizingCandidates& candidates,
                                      std::span<const WorkloadSpec> specs) {
  std::set<double> given;
  for (const WorkloadSpec& spec : specs) given.insert(spec.load);
  std::set<double> loads = given;
  // A single load would not make a chart, so two smaller ones are added.
  if (given.size() == 1) loads.insert({specs[0].load / 4, specs[0].load / 2});
  Sizer sizer(setup, candidates, specs[0]);
  for (const double load : loads) RETURN_IF_ERROR(sizer.Add(load));
  RETURN_IF_ERROR(sizer.NarrowBreakEven());
  return sizer.Answer(given);
}

}  // namespace rekindle
