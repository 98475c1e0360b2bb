#include "cli/setup/drain.h"

#include <algorithm>

#include "core/base/clock.h"
#include "core/base/event_loop.h"
#include "core/base/log.h"
#include "core/base/units.h"

namespace rekindle {
namespace {

// Streams are handed over only after this time, because those that end sooner are not worth moving.
constexpr absl::Duration kHandOverAfter = absl::Seconds(2);
// The part of the drain timeout that is kept for saving to a shared volume.
constexpr double kSavingShare = 0.25;
// The least time for saving the cache, even if the streams have used up the drain timeout.
constexpr absl::Duration kMinSavingTime = absl::Seconds(5);

}  // namespace

void Drain(const ServeSettings& settings, ApiServer& api_server, Agent& agent) {
  const absl::Time deadline = MonotonicNow() + settings.drain_timeout;
  const absl::Duration for_streams =
      settings.drain_timeout * (settings.shared_dir ? 1 - kSavingShare : 1);
  LogInfo("stopping; requests in progress have {} to finish", FormatTime(for_streams));
  agent.BeginSaving();
  EventLoop timer("drain");
  if (settings.cluster_port) {
    agent.RefuseNewWork();
    timer.PostAfter(std::min(kHandOverAfter, for_streams / 2), [&] { agent.HandOver(); });
  }
  timer.PostAfter(for_streams, [&] { agent.ShutDown(); });
  const absl::Time give_up = MonotonicNow() + for_streams + kErrorDeliveryTime;
  api_server.StopApi(give_up - MonotonicNow());
  agent.WaitUntilIdle(give_up - MonotonicNow());
  timer.Stop();
  agent.Save(std::max(deadline - MonotonicNow(), kMinSavingTime));
}

}  // namespace rekindle
