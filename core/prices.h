// What equipment costs and draws. An agent's counters and the simulator both use these.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace rekindle {

// On the CPU, an engine stands for a GPU. A node is the rest of a server.
enum class CostComponent : uint8_t { kGpu, kNode, kHost, kNvme, kShared, kElectricity };
inline constexpr std::array kComponents = {CostComponent::kGpu,    CostComponent::kNode,
                                           CostComponent::kHost,   CostComponent::kNvme,
                                           CostComponent::kShared, CostComponent::kElectricity};

// As metrics label it.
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
  int64_t host_bytes = 0;  // Of the cache's tiers, in all.
  int64_t nvme_bytes = 0;
  int64_t shared_bytes = 0;
};

// In dollars, or any one currency. Rent and a purchase of the same thing add up.
struct Prices {
  bool any() const;
  // `watts` is all that the equipment draws. A month has 730 hours, and a year 12 of them.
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

// Estimates what cannot be measured. The defaults are assumptions, for a server with H100s.
struct PowerModel {
  // With the defaults for engines that have `threads` CPU threads each, where nothing is set.
  PowerModel OnCpu(double threads) const;
  // `busy` is the share of time that the GPUs compute. The shared volume's power is in its price.
  PerComponent Watts(const Equipment& equipment, double busy) const;

  std::optional<double> gpu_idle_watts;  // 100.
  std::optional<double> gpu_busy_watts;  // 700.
  std::optional<double> node_watts;      // Processors, fans, network and losses: 200 for each GPU.
  double host_tib_watts = 150;
  double nvme_tib_watts = 2;
};

}  // namespace rekindle
