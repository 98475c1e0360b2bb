#include "cli/commands/simulate_pricing.h"

#include <algorithm>
#include <limits>
#include <set>

#include "absl/strings/str_join.h"
#include "cli/flags/price_flags.h"
#include "tools/pricing/sizing.h"

namespace rekindle {
namespace {

constexpr int kDefaultMaxGpus = 64;

std::vector<int64_t> SizesToTry(const std::vector<int64_t>& given, int64_t own_bytes) {
  std::set<int64_t> sizes(given.begin(), given.end());
  if (given.empty()) sizes = {0, own_bytes / 4, own_bytes};
  return {sizes.begin(), sizes.end()};
}

SizingCandidates CandidatesOf(const PricingSettings& settings, const HardwareProfile& hardware) {
  return {GpuCounts(settings.max_gpus.value_or(kDefaultMaxGpus),
                    static_cast<int>(hardware.gpus_per_node)),
          SizesToTry(settings.host_sizes, hardware.host_cache),
          SizesToTry(settings.nvme_sizes, hardware.nvme_cache)};
}

SimulatedDeployment LargestCandidate(const PricingSettings& settings,
                                     SimulatedDeployment deployment) {
  HardwareProfile& hardware = deployment.hardware;
  const SizingCandidates candidates = CandidatesOf(settings, hardware);
  deployment.nodes = (candidates.gpus.back() - 1) / static_cast<int>(hardware.gpus_per_node) + 1;
  hardware.host_cache = candidates.host_bytes.back();
  hardware.nvme_cache = candidates.nvme_bytes.back();
  return deployment;
}

Status CheckTotalSizes(const SimulatedDeployment& deployment) {
  const int64_t most = std::numeric_limits<int64_t>::max() / deployment.nodes;
  if (std::max(deployment.hardware.host_cache, deployment.hardware.nvme_cache) <= most) {
    return OkStatus();
  }
  return InvalidArgument("a tier of over 8 EiB in all is too large to price");
}

// Fails if a part of `equipment` has no price, since the search would always buy the most of it.
Status CheckAllArePriced(const Prices& prices, const Equipment& equipment) {
  const PerComponent rates = prices.DollarsPerSecond(equipment, 0);
  std::vector<std::string> missing;
  if (rates[CostComponent::kGpu] + rates[CostComponent::kNode] == 0) {
    missing.emplace_back("--price-gpu-hour or --buy-gpu");
  }
  for (const auto& [tier, size_bytes] : {std::pair(CostComponent::kHost, equipment.host_bytes),
                                         {CostComponent::kNvme, equipment.nvme_bytes},
                                         {CostComponent::kShared, equipment.shared_bytes}}) {
    if (size_bytes == 0 || rates[tier] > 0) continue;
    missing.push_back(fmt::format("--price-{0}-tib-month or --buy-{0}-tib", ComponentName(tier)));
  }
  if (missing.empty()) return OkStatus();
  return InvalidArgument("--find-cheapest needs a price for all that it may buy; give {}",
                         absl::StrJoin(missing, "; and "));
}

bool IsSet(const PowerModel& power) {
  return power.gpu_idle_watts || power.gpu_busy_watts || power.node_watts ||
         power.host_tib_watts != PowerModel().host_tib_watts ||
         power.nvme_tib_watts != PowerModel().nvme_tib_watts;
}

Status CheckSearch(const PricingSettings& settings, const SimulatedDeployment& deployment) {
  if (settings.compare_nvme) {
    return InvalidArgument("--find-cheapest always compares NVMe; leave out --compare-nvme");
  }
  if (deployment.nodes != 1) {
    return InvalidArgument("--find-cheapest chooses the nodes; give --max-gpus, not --nodes");
  }
  const SimulatedDeployment largest = LargestCandidate(settings, deployment);
  RETURN_IF_ERROR(CheckHardware(largest.hardware));
  RETURN_IF_ERROR(CheckTotalSizes(largest));
  return CheckAllArePriced(settings.price_model.prices, EquipmentOf(largest));
}

}  // namespace

std::vector<Flag> PricingFlags(PricingSettings& settings) {
  std::vector<Flag> flags = {
      SwitchFlag("compare-nvme", settings.compare_nvme, "Repeats each run without NVMe"),
      SwitchFlag("find-cheapest", settings.find_cheapest,
                 "Searches for the GPUs, host cache and NVMe that meet the targets at least cost"),
      {"max-gpus", settings.max_gpus, IntegerValue(1, 10000),
       fmt::format("The most that it tries [{}]", kDefaultMaxGpus)},
      {"try-host-cache", settings.host_sizes, SizeValue(),
       "A size that it tries; repeatable [0, and a quarter and all of --host-cache]"},
      {"try-nvme-cache", settings.nvme_sizes, SizeValue(),
       "A size that it tries besides 0; repeatable [a quarter and all of --nvme-cache]"},
  };
  AppendFlags(flags, PriceFlags(settings.price_model.prices, settings.price_model.power));
  return flags;
}

Status CheckPricing(const PricingSettings& settings, const SimulatedDeployment& deployment) {
  if (settings.find_cheapest) return CheckSearch(settings, deployment);
  if (settings.max_gpus || !settings.host_sizes.empty() || !settings.nvme_sizes.empty()) {
    return InvalidArgument(
        "--max-gpus, --try-host-cache and --try-nvme-cache need --find-cheapest");
  }
  if (settings.compare_nvme && deployment.hardware.nvme_cache == 0) {
    return InvalidArgument("--compare-nvme needs an --nvme-cache above 0");
  }
  if (settings.price_model.prices.any()) return CheckTotalSizes(deployment);
  if (!IsSet(settings.price_model.power)) return OkStatus();
  return InvalidArgument("power is reported with cost; give a price too, such as --price-kwh");
}

std::vector<SimulatedDeployment> Variants(const PricingSettings& settings,
                                          const SimulatedDeployment& deployment) {
  std::vector<SimulatedDeployment> variants = {deployment};
  if (settings.compare_nvme) variants.emplace_back(deployment).hardware.nvme_cache = 0;
  return variants;
}

void AddCostAndVariant(const PricingSettings& settings, const SimulatedDeployment& variant,
                       RunReport& run) {
  if (settings.price_model.prices.any()) settings.price_model.Price(variant, run);
  if (!settings.compare_nvme) return;
  run.series += variant.hardware.nvme_cache > 0 ? ", with NVMe" : ", without NVMe";
}

Status PublishCheapest(const PricingSettings& settings, const SimulatedDeployment& deployment,
                       std::span<const WorkloadSpec> specs, const ReportSettings& report,
                       int seeds) {
  for (const WorkloadSpec& spec : specs) {
    if (DescribeWorkload(spec) == DescribeWorkload(specs[0])) continue;
    return InvalidArgument("--find-cheapest takes one value of --input-tokens and --output-tokens");
  }
  ASSIGN_OR_RETURN(const SizingResult answer,
                   SizeDeployment({deployment, report.options, settings.price_model, seeds},
                                  CandidatesOf(settings, deployment.hardware), specs));
  return PublishReport(report, answer.runs, &answer.advice);
}

}  // namespace rekindle
