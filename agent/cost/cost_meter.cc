#include "agent/cost/cost_meter.h"

#include <utility>

#include "core/cost_metrics.h"

namespace rekindle {

CostMeter::CostMeter(const Prices& prices, const PowerModel& power, int engines, Metrics metrics)
    : prices_(prices), power_(power), metrics_(std::move(metrics)), engines_(engines) {
  PricedGauge(metrics_).Set(prices.any() ? 1 : 0);
  DeviceSeconds("", "idle");
  Declare(std::string(kDefaultTenant));
}

prometheus::Counter& CostMeter::DeviceSeconds(const std::string& tenant, const std::string& use) {
  return metrics_.Counter("rekindle_device_seconds_total",
                          "The engines' time, by who used it and for what.",
                          {{"tenant", tenant}, {"use", use}});
}

prometheus::Counter& CostMeter::Joules(CostComponent component, bool measured) {
  return metrics_.Counter("rekindle_energy_joules_total",
                          "Energy drawn: measured by NVML, or estimated by the power model.",
                          {{"component", std::string(ComponentName(component))},
                           {"method", measured ? "measured" : "estimated"}});
}

void CostMeter::Add(const std::string& tenant, const DeviceTime& now, const DeviceTime& before) {
  DeviceSeconds(tenant, "prefill").Increment(now.prefill_s - before.prefill_s);
  DeviceSeconds(tenant, "restore").Increment(now.restore_s - before.restore_s);
  DeviceSeconds(tenant, "decode").Increment(now.decode_s - before.decode_s);
}

void CostMeter::OnTotals(int engine, const DeviceTotals& totals) {
  EngineState& state = engines_[engine];
  double all_s = totals.idle_s - state.totals.idle_s;
  double steps_s = 0;
  DeviceSeconds("", "idle").Increment(all_s);
  for (const auto& [tenant, time] : totals.by_tenant) {
    const DeviceTime& before = state.totals.by_tenant[tenant];
    if (time.total_s() == before.total_s()) continue;
    Add(tenant, time, before);
    all_s += time.total_s() - before.total_s();
    steps_s += time.prefill_s - before.prefill_s + time.decode_s - before.decode_s;
  }
  // A step is charged only when it ends, so an interval with no charge at all lay within one step.
  state.busy = all_s > 0 ? steps_s / all_s : 1;
  state.totals = totals;
}

double CostMeter::CountEnergy(const Equipment& equipment, std::span<const GpuReading> gpus,
                              double seconds) {
  PerComponent watts = power_.Watts(equipment, 0);
  watts[CostComponent::kGpu] = 0;
  // The default for the node's power is an amount for each whole GPU, so it scales with this
  // agent's GPUs. A configured power is for the whole node, and is divided by the node's share.
  double whole_gpus = 0;
  for (const GpuReading& gpu : gpus) whole_gpus += gpu.share;
  watts[CostComponent::kNode] *= power_.node_watts ? node_share_ : whole_gpus / equipment.gpus;
  for (const CostComponent component :
       {CostComponent::kNode, CostComponent::kHost, CostComponent::kNvme}) {
    Joules(component, /*measured=*/false).Increment(watts[component] * seconds);
  }
  for (size_t i = 0; i < engines_.size(); ++i) {
    const std::optional<double> now = gpus[i].joules;
    const std::optional<double> before = std::exchange(engines_[i].joules, now);
    if (now) Joules(CostComponent::kGpu, /*measured=*/true);  // This only creates the series.
    // NVML's counter restarts when the driver is reloaded. That interval is estimated.
    const bool measured = seconds > 0 && now && before && *now >= *before;
    const double card_watts =
        measured ? (*now - *before) / seconds
                 : power_.Watts({.gpus = 1}, engines_[i].busy)[CostComponent::kGpu];
    const double drawn = card_watts * gpus[i].share;
    // A share of a card is labelled as estimated, even if the whole card was measured.
    Joules(CostComponent::kGpu, measured && gpus[i].share == 1).Increment(drawn * seconds);
    watts[CostComponent::kGpu] += drawn;
    if (!gpus[i].busy) continue;
    metrics_
        .Counter("rekindle_gpu_busy_seconds_total",
                 "Time in which a kernel ran, as NVML samples it.")
        .Increment(*gpus[i].busy * seconds);
  }
  return watts.total();
}

void CostMeter::Advance(const Equipment& equipment, std::span<const GpuReading> gpus,
                        absl::Time now) {
  const double seconds =
      absl::ToDoubleSeconds(now - std::exchange(counted_until_, now).value_or(now));
  PerComponent rates = prices_.DollarsPerSecond(equipment, CountEnergy(equipment, gpus, seconds));
  rates[CostComponent::kNode] *= node_share_;
  for (const CostComponent component : kComponents) {
    CostDollarsCounter(metrics_, component).Increment(rates[component] * seconds);
  }
  dollars_per_device_second_ = (rates[CostComponent::kGpu] + rates[CostComponent::kNode] +
                                rates[CostComponent::kElectricity]) /
                               static_cast<double>(engines_.size());
}

}  // namespace rekindle
