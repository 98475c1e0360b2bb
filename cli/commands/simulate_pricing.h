// The part of `rekindle simulate` that deals in money.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cli/flags/report_flags.h"
#include "cli/flags/workload_flags.h"
#include "tools/pricing/price_model.h"

namespace rekindle {

struct PricingSettings {
  PriceModel tariff;
  bool compare_nvme = false;
  bool find_cheapest = false;
  std::optional<int> max_gpus;
  std::vector<int64_t> host_sizes;
  std::vector<int64_t> nvme_sizes;
};

std::vector<Flag> PricingFlags(PricingSettings& settings);

Status CheckPricing(const PricingSettings& settings, const SimulatedDeployment& deployment);

// The deployment, and with --compare-nvme the same without its NVMe.
std::vector<SimulatedDeployment> Variants(const PricingSettings& settings,
                                          const SimulatedDeployment& deployment);

// Gives the run of one of those its cost, if there are prices, and its series.
void MarkRun(const PricingSettings& settings, const SimulatedDeployment& variant, RunReport& run);

// Does --find-cheapest, and publishes the report.
Status PublishCheapest(const PricingSettings& settings, const SimulatedDeployment& deployment,
                       std::span<const WorkloadSpec> specs, const ReportSettings& report,
                       int seeds);

}  // namespace rekindle
