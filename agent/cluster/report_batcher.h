#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/time/time.h"
#include "core/report.h"
#include "net/cluster/protocol.h"

namespace rekindle {

// Gathers an agent's reports, which come after every step, into the fewer that controllers get, and
// remembers their sum for a controller that has just connected. Pure, and not thread-safe.
class ReportBatcher {
 public:
  explicit ReportBatcher(absl::Time now) : last_busy_(now), hits_as_of_(now) {}

  // Returns whether controllers should hear of it at once: an engine's availability has changed.
  bool Add(AgentReport report, absl::Time now);
  void CountHits(int tokens, absl::Time now);

  // What has been added since the last call.
  std::vector<AgentReport> TakeBatch();
  // All that has been added, in reports of a bounded size. No engine is ready before the last few,
  // so that nothing is placed by half a directory.
  std::vector<AgentReport> Snapshot() const;
  cluster::Activity ActivityAt(absl::Time now) const;

 private:
  using Keys = absl::flat_hash_set<uint64_t>;
  struct EngineState {
    EngineLoad load;
    Keys keys;
  };

  double HitsAt(absl::Time now) const;

  std::map<int, EngineState> engines_;
  PerTier<Keys> below_device_;
  std::optional<PerTier<Link>> links_;
  std::map<std::optional<int>, AgentReport> pending_;  // By engine.
  absl::Time last_busy_;
  double hits_ = 0;
  absl::Time hits_as_of_;
};

}  // namespace rekindle
