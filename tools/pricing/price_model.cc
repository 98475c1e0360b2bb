#include "tools/pricing/price_model.h"

#include <algorithm>

namespace rekindle {
namespace {

std::optional<double> Extra(const RunReport& run, std::string_view name) {
  for (const auto& [its_name, value] : run.extras) {
    if (its_name == name) return value;
  }
  return std::nullopt;
}

}  // namespace

Equipment EquipmentOf(const SimulatedDeployment& deployment) {
  const HardwareProfile& hardware = deployment.hardware;
  return {.gpus = deployment.nodes * static_cast<int>(hardware.gpus_per_node),
          .nodes = deployment.nodes,
          .host_bytes = deployment.nodes * hardware.host_cache,
          .nvme_bytes = deployment.nodes * hardware.nvme_cache,
          .shared_bytes = hardware.shared_cache};
}

RunCost PriceModel::CostOf(const Equipment& equipment, double busy, double tokens_per_s) const {
  RunCost cost;
  cost.equipment = equipment;
  cost.tokens_per_s = tokens_per_s;
  cost.watts = power.Watts(equipment, busy).total();
  cost.dollars_per_hour = prices.DollarsPerSecond(equipment, cost.watts);
  for (double& dollars : cost.dollars_per_hour.values) dollars *= 3600;
  return cost;
}

double PriceModel::LeastDollarsPerHour(const Equipment& equipment) const {
  return std::min(CostOf(equipment, 0, 0).dollars_per_hour.total(),
                  CostOf(equipment, 1, 0).dollars_per_hour.total());
}

void PriceModel::Price(const SimulatedDeployment& deployment, RunReport& run) const {
  const std::optional<double> busy = Extra(run, "gpu_busy_fraction");
  if (!busy) {
    run.warnings.emplace_back(
        "too short to tell how busy the GPUs were; power is that of busy ones");
  }
  if (deployment.hardware.pipeline_depth == 1 && !power.gpu_busy_watts) {
    run.warnings.emplace_back(
        "the profile is a CPU's, but power is an H100's; give --watts-gpu-idle, --watts-gpu-busy "
        "and --watts-node");
  }
  // A GPU that is stalled on loading blocks is not computing.
  const double computing = busy.value_or(1) - Extra(run, "gpu_stopped_fraction").value_or(0);
  run.cost =
      CostOf(EquipmentOf(deployment), std::clamp(computing, 0.0, 1.0), run.output_tokens_per_s);
}

}  // namespace rekindle
