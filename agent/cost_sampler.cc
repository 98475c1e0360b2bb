#include "agent/cost_sampler.h"

#include "agent/cache/cache_metrics.h"
#include "agent/cost/node_share.h"
#include "core/base/clock.h"

namespace rekindle {

CostSampler::CostSampler(const Prices& prices, const PowerModel& power,
                         std::filesystem::path node_share_file, std::vector<GpuSensor> sensors,
                         const Metrics& metrics)
    : node_share_file_(std::move(node_share_file)),
      sensors_(std::move(sensors)),
      metrics_(metrics),
      meter_(prices, power, static_cast<int>(sensors_.size()), metrics) {}

// Waits for the first reading, so that every series exists and the first request has a price.
void CostSampler::Start(std::span<const std::unique_ptr<Engine>> engines) {
  engines_ = engines;
  std::promise<void> read;
  loop_.Post([&] {
    Read();
    read.set_value();
  });
  read.get_future().wait();
}

void CostSampler::Read() {
  std::vector<GpuReading> gpus;
  for (int i = 0; i < std::ssize(engines_); ++i) {
    gpus.push_back(sensors_[i] ? sensors_[i]() : GpuReading());
    engines_[i]->ReadAccount([this, i](const DeviceTotals& totals) {
      loop_.Post([this, i, totals] { meter_.OnTotals(i, totals); });
    });
  }
  // Only the agent that holds the shared volume's lease reports a capacity for it, so the volume is
  // paid for once.
  const auto bytes = [&](Tier tier) {
    return static_cast<int64_t>(CacheCapacityBytes(metrics_, tier).Value());
  };
  meter_.SetNodeShare(ReadNodeShare(node_share_file_));
  meter_.Advance({static_cast<int>(engines_.size()), 1, bytes(Tier::kHost), bytes(Tier::kNvme),
                  bytes(Tier::kShared)},
                 gpus, MonotonicNow());
  for (const Tier tier : {Tier::kNvme, Tier::kShared, Tier::kPeer}) {
    ReadPeak(tier, Tier::kHost);
    if (tier != Tier::kPeer) ReadPeak(Tier::kHost, tier);
  }
  loop_.PostAfter(absl::Seconds(1), [this] { Read(); });
}

void CostSampler::ReadPeak(Tier from, Tier to) {
  metrics_
      .Gauge("rekindle_transfer_peak_bytes_per_second",
             "A link's rate in its busiest second of the last minute.", TransferLabels(from, to))
      .Set(peaks_[{from, to}].Sample(TransferBytes(metrics_, from, to).Value(), MonotonicNow()));
}

}  // namespace rekindle
