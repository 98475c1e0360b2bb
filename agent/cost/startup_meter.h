#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "absl/time/time.h"
#include "agent/cost/cost_meter.h"
#include "core/base/event_loop.h"

namespace rekindle {

// Counts dollars, energy and idle device time while an agent downloads and loads its model. The
// agent's CostSampler later continues the same series. The counters are updated once a second, on a
// thread of this object's own, and not all at the end, because Prometheus never sees what a counter
// gained before its first scrape. Thread-safe.
class StartupMeter {
 public:
  // `gpu_shares` gives each engine's share of a card. Counting starts at `since`, which is a time
  // on MonotonicNow()'s clock.
  StartupMeter(const Prices& prices, const PowerModel& power, std::filesystem::path node_share_file,
               const std::vector<double>& gpu_shares, const Metrics& metrics, absl::Time since);

  // The cache sizes depend on the model, so they are set once it is known.
  void SetCacheSizes(int64_t host_bytes, int64_t nvme_bytes);

  // Counts the time until now, and then stops counting.
  void Stop();

 private:
  void Tick();
  void Count();

  const std::filesystem::path node_share_file_;
  const absl::Time since_;
  CostMeter meter_;
  Equipment equipment_;
  std::vector<GpuReading> gpus_;
  EventLoop loop_{"start-metering"};
};

}  // namespace rekindle
