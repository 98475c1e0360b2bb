#include "agent/cost/startup_meter.h"

#include <utility>

#include "agent/cost/node_share.h"
#include "core/base/clock.h"

namespace rekindle {

StartupMeter::StartupMeter(const Prices& prices, const PowerModel& power,
                           std::filesystem::path node_share_file,
                           const std::vector<double>& gpu_shares, const Metrics& metrics,
                           absl::Time since)
    : node_share_file_(std::move(node_share_file)),
      since_(since),
      meter_(prices, power, static_cast<int>(gpu_shares.size()), metrics),
      equipment_{.gpus = static_cast<int>(gpu_shares.size()), .nodes = 1} {
  for (const double share : gpu_shares) gpus_.push_back({std::nullopt, std::nullopt, share});
  meter_.Advance(equipment_, gpus_, since);
  loop_.Post([this] { Tick(); });
}

void StartupMeter::SetCacheSizes(int64_t host_bytes, int64_t nvme_bytes) {
  loop_.Post([this, host_bytes, nvme_bytes] {
    equipment_.host_bytes = host_bytes;
    equipment_.nvme_bytes = nvme_bytes;
  });
}

void StartupMeter::Stop() {
  loop_.Post([this] { Count(); });
  loop_.Stop();
}

void StartupMeter::Tick() {
  Count();
  loop_.PostAfter(absl::Seconds(1), [this] { Tick(); });
}

void StartupMeter::Count() {
  const absl::Time now = MonotonicNow();
  const DeviceTotals totals = {{}, absl::ToDoubleSeconds(now - since_)};
  for (int engine = 0; engine < equipment_.gpus; ++engine) meter_.OnTotals(engine, totals);
  meter_.SetNodeShare(ReadNodeShare(node_share_file_));
  meter_.Advance(equipment_, gpus_, now);
}

}  // namespace rekindle
