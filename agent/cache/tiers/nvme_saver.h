#pragma once

#include <deque>
#include <span>

#include "absl/container/flat_hash_set.h"
#include "absl/time/time.h"
#include "agent/cache/tiers/tier_planner.h"

namespace rekindle {

// At a stop, writes the blocks that device or host memory holds and the NVMe disks lack. It fetches
// blocks only as fast as the disks take them, so a slow disk makes none of them wait past a
// deadline. Like the TierPlanner, it owns no thread, file or clock.
class NvmeSaver {
 public:
  // `planner` outlives this.
  NvmeSaver(const CacheLimits& limits, TierPlanner& planner) : limits_(limits), planner_(planner) {}

  // Starts over with `files`, which are all that the node holds, the most valuable first.
  void SaveAll(std::span<const StoredFile> files);
  // Puts a block that has just been computed ahead of those.
  void SaveNew(const StoredFile& file);

  // Takes the answer to a load. Returns false if the load was not its own.
  bool TakeLoad(const SlotAnswer& answer, absl::Time now);
  // Call it before the planner's, and again if a load was taken or wants_plan() is true.
  void Plan(absl::Time now);
  bool wants_plan() const;
  // Whether every block has been queued for a disk, or given up.
  bool idle() const { return new_.empty() && backlog_.empty() && loads_.empty(); }

 private:
  const CacheLimits limits_;
  TierPlanner& planner_;
  std::deque<StoredFile> new_;
  std::deque<StoredFile> backlog_;
  absl::flat_hash_set<CallId> loads_;
};

}  // namespace rekindle
