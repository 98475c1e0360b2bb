#pragma once

#include <deque>
#include <optional>
#include <variant>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/functional/function_ref.h"
#include "engine/kv/block_pool.h"
#include "engine/scheduler/scheduler_plan.h"
#include "engine/scheduler/sequence.h"

namespace rekindle {

// The scheduler's traffic with the BlockStore. A transfer owns a pin, so its block is not reused
// before it ends, whatever becomes of the request. Methods add their orders to the plan.
class TransferManager {
 public:
  TransferManager(BlockPool& pool, Plan& plan) : pool_(pool), plan_(plan) {}

  // Takes on the sequence's pages that are to load, behind those of earlier sequences.
  void Restore(Sequence& sequence);
  // Call before a sequence lets go of its pages.
  void Forget(Sequence& sequence);
  // Asks for the next pages that have blocks, keeping a bounded number in flight.
  void SendLoads();
  int unsent_loads() const { return unsent_loads_; }
  bool is_loading() const { return unsent_loads_ > 0 || !loads_.empty(); }
  // Requests that lack blocks which are to be loaded.
  int waiting() const { return waiting_; }
  RequestId LoadOwner(TransferId id) const { return loads_.at(id).request; }
  // `source` is empty after a miss. `owner` is null if the request has ended.
  void EndLoad(TransferId id, std::optional<Tier> source, Sequence* owner);

  void Store(const BlockKey& key, BlockPin block, bool to_disk = true);
  void EndStore(TransferId id);

  // Both wait for the stores made so far, since they concern those blocks too.
  void LookupAfterStores(Lookup lookup);
  void TouchAfterStores(PrefixUse visit);

  bool idle() const { return loads_.empty() && stores_.empty(); }
  void ForEachPin(absl::FunctionRef<void(const BlockPin&)> visit) const;
  // Whether some block becomes available by waiting alone.
  bool WillFreeBlock(absl::FunctionRef<bool(RequestId)> is_running) const;

 private:
  struct Load {
    RequestId request = 0;
    int page = 0;
    BlockKey key;
    BlockPin block;
    Tier tier = Tier::kHost;
  };
  struct Deferred {
    TransferId after = 0;
    std::variant<Lookup, PrefixUse> call;
  };

  // Says whether it has none left to ask for.
  bool SendLoadsOf(Sequence& sequence);
  void CountUnsent(Tier tier, int change);
  void SendDeferred();

  BlockPool& pool_;
  Plan& plan_;
  TransferId last_id_ = 0;
  std::vector<Sequence*> restoring_;
  int unsent_loads_ = 0;
  int waiting_ = 0;
  PerTier<int> loads_by_tier_;
  absl::btree_map<TransferId, Load> loads_;
  absl::btree_map<TransferId, BlockPin> stores_;
  std::deque<Deferred> deferred_;
};

}  // namespace rekindle
