#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "core/cache_shape.h"
#include "engine/kv/retention/guarded_queue.h"
#include "engine/kv/retention/risk_budget.h"
#include "engine/prefix_use.h"

namespace rekindle {

// Keeps one tier's adaptive eviction from falling behind LRU. It compares the hit of each request
// with the one that LRU would have given, as if there were no other tier, and keeps the RiskBudget
// from which the tier's queues draw. A tier has one queue for each disk, or else one in all.
// Not thread-safe.
class LruGuard {
 public:
  // `model` must outlive this. EvictionQueue describes `is_last_tier`.
  LruGuard(const ReuseModel& model, bool is_last_tier, const CacheShape& shape, int block_tokens)
      : model_(model), is_last_tier_(is_last_tier), shape_(shape), block_tokens_(block_tokens) {}
  LruGuard(const LruGuard&) = delete;
  LruGuard& operator=(const LruGuard&) = delete;

  // Returns the queue for one of the tier's tables. It lives as long as this does, and `table` must
  // stay valid while either is called.
  GuardedQueue& AddTable(const TierPages& table) {
    return queues_.emplace_back(table, model_, is_last_tier_, budget_);
  }

  // Compares the hits of a prompt. Call it before the pages that were found are marked as used.
  void OnLookup(std::span<const BlockKey> keys, int64_t now_ns);
  // Reports a request that has ended, and that has made its chain the most recently used.
  void OnEnd(const PrefixUse& use, int64_t now_ns);
  // Reports that the table of `queue` has gained a page.
  void OnAdd(GuardedQueue& queue, int number);
  // Reports a page that LRU would now evict before all others, whether or not the tier holds it.
  void OnDemote(const BlockKey& key);

  // Whether the budget covers not writing what the tier lacks of a chain, from block `first` on.
  bool MaySkip(std::span<const BlockKey> keys, int first);
  // Reports a page that was not written, and that LRU would have written.
  void OnSkip(const BlockKey& key, int64_t now_ns);

  const LruComparison& comparison() const { return budget_.comparison(); }

 private:
  struct Holders {
    bool tier = false;
    bool lru = false;
  };

  Holders HoldersOf(const BlockKey& key) const;
  // Returns the resume point of the tier or of LRU, as `holder` says.
  int PointOf(std::span<const BlockKey> keys, bool Holders::*holder) const;
  void DropGhosts(std::span<const BlockKey> keys, GroupBlock of);
  // Returns what is known of a page, whether the tier holds it, has given it up or awaits it.
  PageStake StakeOf(const BlockKey& key) const;
  void Renew(const BlockKey& key, PageStake stake, int64_t used_ns);
  void Await(uint64_t key, PageStake stake);
  PageStake AwaitedStake(uint64_t key) const;
  // Brings LRU's contents up to date, and returns whether they differ from the tier's.
  bool TrimLru();

  const ReuseModel& model_;
  const bool is_last_tier_;
  const CacheShape shape_;
  const int block_tokens_;
  RiskBudget budget_;
  std::deque<GuardedQueue> queues_;
  uint32_t last_request_ = 0;
  // The stakes of the pages that the latest requests lacked, and that may be on their way. When the
  // first map is full, it replaces the second.
  std::array<absl::flat_hash_map<uint64_t, PageStake>, 2> awaited_;
};

}  // namespace rekindle
