#pragma once

#include <map>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"
#include "agent/cache/tiers/call_table.h"
#include "agent/cache/tiers/source_selector.h"

namespace rekindle {

// Finds the checkpoints for a lookup, once the SourceSelector has found its run of full blocks.
// Host memory and the listed disks have indexes, and a peer names its resume point. A disk that is
// still being listed and the shared volume have to be asked, so they are asked only for the latest
// checkpoint. It serves models that are not plain. Not thread-safe.
class CheckpointLocator {
 public:
  // All the arguments but `limits` must outlive it.
  CheckpointLocator(const CacheLimits& limits, CallTable& calls, const SourceSelector& sources,
                    NvmeQueue& nvme, RemoteReadQueue& remote)
      : limits_(limits), calls_(calls), sources_(sources), nvme_(nvme), remote_(remote) {}

  // Puts the lookup's next question to the disks or the volume. Returns true if the lookup must
  // wait for the answer, after which this is to be called again.
  bool Probe(CallId lookup, absl::Time now);
  // Returns the value of StoredPrefix::checkpoints.
  std::map<GroupBlock, Tier> Locate(const CacheCall& lookup) const;
  // Returns the latest resume point that the answer to a lookup of `blocks` blocks allows.
  int LatestPoint(const StoredPrefix& prefix, int blocks) const;

 private:
  bool ProbeDisks(CallId lookup, int most);
  bool SearchShared(CallId lookup, int most, absl::Time now);
  // Lists the pages that the node is not known to hold, of the latest checkpoint whose blocks all
  // have their first page on the node. It records that their blocks have been asked for.
  std::vector<BlockKey> UnknownPages(CacheCall& lookup, int most) const;

  BlockKey KeyOf(const CacheCall& lookup, GroupBlock of, int page) const {
    return PageKey(limits_.shape, of, lookup.keys[of.block], page, limits_.block_tokens);
  }
  // Returns the slowest tier of the block's pages, if the node has them all.
  std::optional<Tier> TierOnNode(const CacheCall& lookup, GroupBlock of) const;

  const CacheLimits limits_;
  CallTable& calls_;
  const SourceSelector& sources_;
  NvmeQueue& nvme_;
  RemoteReadQueue& remote_;
};

}  // namespace rekindle
