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

// Merges an agent's reports, which come after every step, into the fewer that controllers get. It
// also keeps their combined state, as a snapshot for a controller that has just connected. It does
// no I/O and is not thread-safe.
class ReportBatcher {
 public:
  explicit ReportBatcher(absl::Time now) : last_busy_(now), hits_as_of_(now) {}

  // Returns true if an engine's availability has changed, which controllers should hear at once.
  bool Add(AgentReport report, absl::Time now);
  // Adds cached prompt tokens to the decaying count that ActivityAt() reports.
  void CountHits(int tokens, absl::Time now);

  // Returns what has been added since the last call.
  std::vector<AgentReport> TakeBatch();
  // Returns the whole present state, in reports of a bounded size. Only the last reports mark the
  // engines as ready, so that a controller places no request before it knows all cached blocks.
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
  // The next batch, by engine. The entry without an engine is for the tiers below the device.
  std::map<std::optional<int>, AgentReport> pending_;
  absl::Time last_busy_;
  double hits_ = 0;
  absl::Time hits_as_of_;
};

}  // namespace rekindle
