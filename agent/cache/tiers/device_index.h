#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"

namespace rekindle {

// Records which blocks the engines' device memory holds and when each was last used, so that they
// can be saved when the agent shuts down.
//
// If the model is not plain, a device also holds pages that belong to no checkpoint worth keeping,
// and a key does not tell which. So a page is saved only if an engine has offered it to the store,
// or a request's end has named it. It owns no thread or clock, and is not thread-safe.
class DeviceIndex {
 public:
  explicit DeviceIndex(const CacheShape& shape = {}) : saves_all_(shape.is_plain()) {}

  void Apply(std::span<const BlockChange> changes, absl::Time now);
  // An engine has offered a page to the store. Returns true if that has made a page that a device
  // is known to hold worth saving.
  bool Offer(const BlockKey& key);
  // A request that used the page has ended.
  void Touch(const BlockKey& key, absl::Time used);
  bool IsWorthSaving(const BlockKey& key) const;

  // Merges the devices' blocks with `below`, the blocks of the lower tiers, and lists each once in
  // the order in which to save them. The blocks of running requests come first, in the order that
  // they were computed. The others follow from the most recently used. So each chain is listed from
  // its start. Blocks last used at `cutoff` or before are left out.
  std::vector<StoredFile> InSavingOrder(std::vector<StoredFile> below, absl::Time cutoff) const;

 private:
  struct Block {
    int copies = 0;  // The number of engines that hold it.
    bool is_worth_saving = true;
    absl::Time used;
    int64_t arrival = 0;  // Its place in the order of arrival, or zero once its request has ended.
  };

  const bool saves_all_;
  absl::flat_hash_map<BlockKey, Block> blocks_;
  // An engine offers a new page just before it reports that its device holds it.
  absl::flat_hash_set<BlockKey> offered_;
  int64_t arrivals_ = 0;
};

}  // namespace rekindle
