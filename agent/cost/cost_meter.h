#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "agent/cost/gpu_sensor.h"
#include "core/base/metrics.h"
#include "core/prices.h"
#include "engine/scheduler/device_time_account.h"

namespace rekindle {

// Keeps an agent's Prometheus counters of device time, energy and dollars. It owns no thread or
// clock, and is not thread-safe unless a method says so.
class CostMeter {
 public:
  CostMeter(const Prices& prices, const PowerModel& power, int engines, Metrics metrics);

  // Starts the tenant's counters at zero. Thread-safe.
  void Declare(const std::string& tenant) { Add(tenant, {}, {}); }

  // Takes an engine's running totals of device time, and counts their growth since the last call.
  void OnTotals(int engine, const DeviceTotals& totals);
  // From now on, the meter counts only this share of the node's price and power.
  void SetNodeShare(double share) { node_share_ = share; }
  // Counts the energy and dollars since the last call. `gpus` has a reading for each engine.
  void Advance(const Equipment& equipment, std::span<const GpuReading> gpus, absl::Time now);

  // Returns what a second of one engine cost at the last Advance(): its share of the GPUs, the node
  // and electricity. Thread-safe.
  double dollars_per_device_second() const { return dollars_per_device_second_; }

 private:
  struct EngineState {
    DeviceTotals totals;
    double busy = 0;  // The share of the latest interval that the engine spent in steps.
    std::optional<double> joules;
  };

  void Add(const std::string& tenant, const DeviceTime& now, const DeviceTime& before);
  // Counts the energy of `seconds`, and returns the mean power of all components in watts.
  double CountEnergy(const Equipment& equipment, std::span<const GpuReading> gpus, double seconds);
  prometheus::Counter& DeviceSeconds(const std::string& tenant, const std::string& use);
  prometheus::Counter& Joules(CostComponent component, bool measured);

  const Prices prices_;
  const PowerModel power_;
  Metrics metrics_;
  std::vector<EngineState> engines_;
  double node_share_ = 1;
  std::optional<absl::Time> counted_until_;
  std::atomic<double> dollars_per_device_second_ = 0;
};

}  // namespace rekindle
