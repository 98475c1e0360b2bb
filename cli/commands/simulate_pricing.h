// The flags of `rekindle simulate` that price a run, and that search for the cheapest deployment.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cli/flags/report_flags.h"
#include "cli/flags/workload_flags.h"
#include "tools/pricing/price_model.h"

namespace rekindle {

struct PricingSettings {
  PriceModel price_model;
  bool compare_nvme = false;
  bool find_cheapest = false;
  std::optional<int> max_gpus;
  std::vector<int64_t> host_sizes;
  std::vector<int64_t> nvme_sizes;
};

std::vector<Flag> PricingFlags(PricingSettings& settings);

Status CheckPricing(const PricingSettings& settings, const SimulatedDeployment& deployment);

// Returns the deployments to run: the one given and, with --compare-nvme, the same without NVMe.
std::vector<SimulatedDeployment> Variants(const PricingSettings& settings,
                                          const SimulatedDeployment& deployment);

// Adds the cost to the run of one of those variants, if there are prices. With --compare-nvme, it
// also adds the variant's name to the run's series.
void AddCostAndVariant(const PricingSettings& settings, const SimulatedDeployment& variant,
                       RunReport& run);

// Searches for the cheapest deployment, as --find-cheapest asks, and publishes the report.
Status PublishCheapest(const PricingSettings& settings, const SimulatedDeployment& deployment,
                       std::span<const WorkloadSpec> specs, const ReportSettings& report,
                       int seeds);

}  // namespace rekindle
