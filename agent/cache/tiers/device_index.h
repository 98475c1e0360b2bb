#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"

namespace rekindle {

// Records which blocks the engines' device memory holds and when each was last used, so that they
// can be saved when the agent shuts down. It owns no thread or clock, and is not thread-safe.
class DeviceIndex {
 public:
  void Apply(std::span<const BlockChange> changes, absl::Time now);
  // A request has ended, and `keys` is its chain.
  void Touch(std::span<const BlockKey> keys, absl::Time now);

  // Merges the devices' blocks with `below`, the blocks of the lower tiers, and lists each once in
  // the order in which to save them. The blocks of running requests come first, in the order that
  // they were computed. The others follow from the most recently used. So each chain is listed from
  // its start. Blocks last used at `cutoff` or before are left out.
  std::vector<StoredFile> InSavingOrder(std::vector<StoredFile> below, absl::Time cutoff) const;

 private:
  struct Block {
    int copies = 0;  // The number of engines that hold it.
    absl::Time used;
    int64_t arrival = 0;  // Its place in the order of arrival, or zero once its request has ended.
  };

  absl::flat_hash_map<BlockKey, Block> blocks_;
  int64_t arrivals_ = 0;
};

}  // namespace rekindle
