#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "agent/cost/cost_meter.h"
#include "agent/cost/peak_rate.h"
#include "core/base/event_loop.h"
#include "engine/loop/engine.h"

namespace rekindle {

// Feeds a CostMeter. Once a second, on a thread of its own, it reads the engines' device time, the
// GPUs' energy and the tiers' sizes and transfers. Thread-safe. It must be stopped before the
// engines are destroyed, and must outlive them because they may still call back.
class CostSampler {
 public:
  // `sensors` has one entry for each engine. An entry may be empty.
  CostSampler(const Prices& prices, const PowerModel& power, std::filesystem::path node_share_file,
              std::vector<GpuSensor> sensors, const Metrics& metrics);

  void Start(std::span<const std::unique_ptr<Engine>> engines);
  void Stop() { loop_.Stop(); }

  void Declare(const std::string& tenant) { meter_.Declare(tenant); }
  // Sets `usage.dollars` from its device time.
  void Price(Usage& usage) const {
    usage.dollars = usage.device.total_s() * meter_.dollars_per_device_second();
  }

 private:
  void Read();
  void ReadPeak(Tier from, Tier to);

  const std::filesystem::path node_share_file_;
  const std::vector<GpuSensor> sensors_;
  Metrics metrics_;
  CostMeter meter_;
  std::span<const std::unique_ptr<Engine>> engines_;
  std::map<std::pair<Tier, Tier>, PeakRate> peaks_;
  EventLoop loop_{"metering"};
};

}  // namespace rekindle
