// The prices and the power draw of equipment. An agent's cost metrics and the simulator both use
// them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace rekindle {

// The parts into which costs are divided. With the CPU backend, each engine counts as a GPU. kNode
// is all of a server that the other parts do not cover.
enum class CostComponent : uint8_t { kGpu, kNode, kHost, kNvme, kShared, kElectricity };
inline constexpr std::array kComponents = {CostComponent::kGpu,    CostComponent::kNode,
                                           CostComponent::kHost,   CostComponent::kNvme,
                                           CostComponent::kShared, CostComponent::kElectricity};

// Returns the value of the `component` label in metrics.
constexpr std::string_view ComponentName(CostComponent component) {
  return std::array{
      "gpu", "node", "host", "nvme", "shared", "electricity"}[static_cast<size_t>(component)];
}

struct PerComponent {
  std::array<double, kComponents.size()> values{};

  double& operator[](CostComponent component) { return values[static_cast<size_t>(component)]; }
  double operator[](CostComponent component) const {
    return values[static_cast<size_t>(component)];
  }
  double total() const;
};

struct Equipment {
  int gpus = 0;
  int nodes = 0;
  int64_t host_bytes = 0;  // The total sizes of the cache's tiers.
  int64_t nvme_bytes = 0;
  int64_t shared_bytes = 0;
};

// Prices are in dollars, or in any other single currency. If a thing has both a rent and a purchase
// price, the two add up.
struct Prices {
  bool any() const;
  // `watts` is the total power draw of the equipment. A month counts as 730 hours, and a year as 12
  // such months.
  PerComponent DollarsPerSecond(const Equipment& equipment, double watts) const;

  double gpu_hour = 0;
  double node_hour = 0;
  double host_tib_month = 0;
  double nvme_tib_month = 0;
  double shared_tib_month = 0;
  double kwh = 0;

  double buy_gpu = 0;
  double buy_node = 0;
  double buy_host_tib = 0;
  double buy_nvme_tib = 0;
  double buy_shared_tib = 0;
  double lifetime_years = 3;
};

// Estimates the power draw where it cannot be measured. The defaults are assumptions for a server
// with H100s.
struct PowerModel {
  // Returns a copy whose unset fields have the defaults for CPU engines of `threads` threads each.
  PowerModel OnCpu(double threads) const;
  // `busy` is the share of time that the GPUs compute. The shared volume's power is in its price.
  PerComponent Watts(const Equipment& equipment, double busy) const;

  std::optional<double> gpu_idle_watts;  // The default is 100.
  std::optional<double> gpu_busy_watts;  // The default is 700.
  // This covers processors, fans, network and losses. The default is 200 for each GPU.
  std::optional<double> node_watts;
  double host_tib_watts = 150;
  double nvme_tib_watts = 2;
};

}  // namespace rekindle
