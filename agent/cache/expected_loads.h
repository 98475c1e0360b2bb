#pragma once

#include <cstdint>

#include "core/tier.h"

namespace rekindle {

// Counts, for each tier, the blocks that the engines have decided to load but have not asked for
// yet. An engine asks for only a few blocks at a time, so the cache's own queues would understate
// how busy a link is. Not thread-safe.
class ExpectedLoads {
 public:
  explicit ExpectedLoads(int64_t block_bytes) : block_bytes_(block_bytes) {}

  void Add(const PerTier<int>& change) {
    for (const Tier tier : kTiers) blocks_[tier] += change[tier];
  }

  // Returns `links` with these loads counted as queued on the links below host memory.
  PerTier<Link> AddTo(PerTier<Link> links) const {
    for (const Tier tier : {Tier::kNvme, Tier::kShared, Tier::kPeer}) {
      links[tier].queued_bytes += blocks_[tier] * block_bytes_;
    }
    return links;
  }

 private:
  int64_t block_bytes_;
  PerTier<int64_t> blocks_;
};

}  // namespace rekindle
