#pragma once

#include <deque>
#include <span>

#include "absl/container/flat_hash_set.h"
#include "absl/time/time.h"
#include "agent/cache/tiers/tier_planner.h"

namespace rekindle {

// When the agent shuts down, this writes to the NVMe disks the blocks that only device or host
// memory holds. It loads blocks only as fast as the disks take them, so that a slow disk makes none
// of them wait past a deadline. It owns no thread, file or clock, and is not thread-safe.
class NvmeSaver {
 public:
  // `planner` must outlive this.
  NvmeSaver(const CacheLimits& limits, TierPlanner& planner) : limits_(limits), planner_(planner) {}

  // Replaces the backlog with as many of `files` as fit on the disks. `files` lists every block
  // that the node holds, the most valuable first.
  void SaveAll(std::span<const StoredFile> files);
  // Puts a block that has just been computed ahead of the backlog.
  void SaveNew(const StoredFile& file);

  // Takes the answer to a load. Returns false if the load was not its own.
  bool TakeLoad(const SlotAnswer& answer, absl::Time now);
  // Call it before TierPlanner::Plan(). Plan again if TakeLoad() or wants_plan() then returns true.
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
