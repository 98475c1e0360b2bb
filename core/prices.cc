#include "core/prices.h"

#include <numeric>

#include "core/base/units.h"

namespace rekindle {
namespace {

constexpr double kHourS = 3600;
constexpr double kMonthS = 730 * kHourS;

double Tebibytes(int64_t bytes) { return static_cast<double>(bytes) / (1024.0 * kGiB); }

}  // namespace

double PerComponent::total() const { return std::accumulate(values.begin(), values.end(), 0.0); }

bool Prices::any() const { return DollarsPerSecond({1, 1, 1, 1, 1}, 1).total() > 0; }

PerComponent Prices::DollarsPerSecond(const Equipment& equipment, double watts) const {
  const double lifetime_s = lifetime_years * 12 * kMonthS;
  const auto storage = [&](int64_t bytes, double month, double buy) {
    return Tebibytes(bytes) * (month / kMonthS + buy / lifetime_s);
  };
  PerComponent rates;
  rates[CostComponent::kGpu] = equipment.gpus * (gpu_hour / kHourS + buy_gpu / lifetime_s);
  rates[CostComponent::kNode] = equipment.nodes * (node_hour / kHourS + buy_node / lifetime_s);
  rates[CostComponent::kHost] = storage(equipment.host_bytes, host_tib_month, buy_host_tib);
  rates[CostComponent::kNvme] = storage(equipment.nvme_bytes, nvme_tib_month, buy_nvme_tib);
  rates[CostComponent::kShared] = storage(equipment.shared_bytes, shared_tib_month, buy_shared_tib);
  rates[CostComponent::kElectricity] = watts / 1000 * kwh / kHourS;
  return rates;
}

PowerModel PowerModel::OnCpu(double threads) const {
  PowerModel model = *this;
  model.gpu_idle_watts = gpu_idle_watts.value_or(1 * threads);
  model.gpu_busy_watts = gpu_busy_watts.value_or(5 * threads);
  model.node_watts = node_watts.value_or(20);
  return model;
}

PerComponent PowerModel::Watts(const Equipment& equipment, double busy) const {
  PerComponent watts;
  watts[CostComponent::kGpu] = equipment.gpus * (gpu_idle_watts.value_or(100) * (1 - busy) +
                                                 gpu_busy_watts.value_or(700) * busy);
  watts[CostComponent::kNode] = node_watts ? *node_watts * equipment.nodes : 200.0 * equipment.gpus;
  watts[CostComponent::kHost] = Tebibytes(equipment.host_bytes) * host_tib_watts;
  watts[CostComponent::kNvme] = Tebibytes(equipment.nvme_bytes) * nvme_tib_watts;
  return watts;
}

}  // namespace rekindle
