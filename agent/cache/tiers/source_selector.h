#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"
#include "agent/cache/tiers/call_table.h"
#include "agent/cache/tiers/host_slots.h"
#include "agent/cache/tiers/nvme_queue.h"
#include "agent/cache/tiers/remote_read_queue.h"

namespace rekindle {

// Chooses where a block comes from. Host memory comes first, then a disk, then a peer or the shared
// volume. A load that may not leave the node can instead recall the block, which asks the engines
// to store it again from device memory. Not thread-safe.
class SourceSelector {
 public:
  // It adds recalls to `plan`. All the arguments must outlive it.
  SourceSelector(CallTable& calls, const HostSlots& host, NvmeQueue& nvme, RemoteReadQueue& remote,
                 CachePlan& plan)
      : calls_(calls), host_(host), nvme_(nvme), remote_(remote), plan_(plan) {}

  // Returns the nearest tier on this node that can deliver the block.
  std::optional<Tier> NearestTier(const BlockKey& key) const;

  // Asks the shared volume, once for each lookup, about the keys from the first that the node
  // lacks. Returns true if the lookup must now wait for the answer.
  bool ProbeShared(CallId lookup, absl::Time now);
  // Returns the source of each block in the longest run of the lookup's keys that can be loaded.
  std::vector<Tier> Locate(const CacheCall& lookup, absl::Time now) const;

  // Queues a read or a recall of a block that has no slot, unless one is queued already. `loads`
  // are the calls that wait for the block. Returns false if they have no source left to try.
  bool Fetch(const BlockKey& key, std::span<const CallId> loads);
  // Keeps `loads` from trying `source` again.
  void RuleOut(Tier source, std::span<const CallId> loads);

  // If the block is being recalled, returns the time of last use that its new copy is to have.
  std::optional<absl::Time> RecalledUse(const BlockKey& key) const {
    const auto recall = recalls_.find(key);
    return recall == recalls_.end() ? std::nullopt : std::optional(recall->second);
  }
  void EndRecall(const BlockKey& key) { recalls_.erase(key); }

 private:
  CallTable& calls_;
  const HostSlots& host_;
  NvmeQueue& nvme_;
  RemoteReadQueue& remote_;
  CachePlan& plan_;
  absl::flat_hash_map<BlockKey, absl::Time> recalls_;
};

}  // namespace rekindle
