#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "core/block_key.h"
#include "engine/kv/retention/age_queue.h"
#include "engine/kv/retention/eviction_queue.h"
#include "engine/kv/retention/risk_budget.h"

namespace rekindle {

// What a GuardedQueue reads of the pages in device memory, in host memory or on one disk.
class TierPages {
 public:
  // Every page's number is less than this.
  virtual int numbers() const = 0;
  // Returns nothing for a number that is pinned or not in use.
  virtual std::optional<IdleBlock> Idle(int number) const = 0;
  virtual BlockKey KeyOf(int number) const = 0;
  virtual std::optional<int> NumberOf(const BlockKey& key) const = 0;

 protected:
  ~TierPages() = default;
};

// What rests on a page, as of the last request that used it. LruGuard works it out.
struct PageStake {
  // Longer chains count as this long.
  static constexpr int kMostBlocks = (1 << 14) - 1;
  static constexpr uint32_t kMostRequests = (1U << 22U) - 1;

  uint64_t request : 22 = 0;
  uint64_t blocks : 14 = 1;
  uint64_t chain_blocks : 14 = 0;   // The length of that request's chain.
  uint64_t branch_blocks : 14 = 0;  // The longest of the other chains that part from it here.

  Stake stake() const { return {static_cast<uint32_t>(request), static_cast<int>(blocks)}; }
};

// Chooses which page of one table to evict. It follows the learned order as far as a RiskBudget
// allows, and otherwise takes only pages that LRU would not have either.
//
// For that it tracks what an LRU cache of the same size would hold, by how that differs from the
// table. An extra is a page that only the table holds, and a ghost is the key of one that only LRU
// holds. Whenever there are more ghosts than extras and free places, LRU is too full, and drops its
// oldest page. So as long as there is a ghost, there is an extra that can go at no risk.
//
// LruGuard makes these, and tells them of requests. Not thread-safe.
class GuardedQueue {
 public:
  // This bounds the memory. A larger table stays within this many pages of LRU's contents.
  static constexpr size_t kMostGhosts = size_t{1} << 18;

  // All the references must outlive this. EvictionQueue describes `is_last_tier`.
  GuardedQueue(const TierPages& table, const ReuseModel& model, bool is_last_tier,
               RiskBudget& budget)
      : table_(table),
        budget_(budget),
        by_worth_(model, is_last_tier),
        extras_by_worth_(model, is_last_tier) {}

  // Returns the page to evict, or nothing if all are pinned. It stays until OnEvict().
  std::optional<int> Victim(int64_t now_ns);
  // Whether a new block of this class is worth a write to flash that evicts the victim.
  bool IsWorthWriting(ReuseClass kind, int64_t now_ns);

  // Reports that a page has lost its last pin, or has a new time of use or a new class.
  void Offer(int number, IdleBlock page);
  // Reports a use that would make the page LRU's most recent.
  void OnUse(int number);
  // Reports that an idle page is about to go to make room for another. OnRemove() must follow.
  void OnEvict(int number);
  // Reports that a page goes for any reason, and leaves its place
  // free. Unless it was evicted, LRU loses it too.
  void OnRemove(int number);

 private:
  friend class LruGuard;

  struct Ghost {
    int64_t used_ns = 0;
    PageStake stake;
    // Whether the page can come back without that being a miss, because its write was only skipped
    // or because a lookup has counted the miss.
    bool is_counted = false;
  };

  bool is_extra(int number) const {
    return std::cmp_less(number, is_extra_.size()) && is_extra_[number];
  }
  PageStake StakeOf(int number) const {
    return std::cmp_less(number, stakes_.size()) ? stakes_[number] : PageStake();
  }
  void SetStake(int number, PageStake stake);
  void AddGhost(uint64_t key, const Ghost& ghost);
  // Removes the ghost if there is one, and adds the blocks that are no longer at risk to
  // `released`.
  std::optional<Ghost> TakeGhost(uint64_t key, int* released = nullptr);
  std::optional<int> OldestInBoth();
  // Lets LRU drop its oldest pages until the others fit.
  void TrimLru();

  const TierPages& table_;
  RiskBudget& budget_;
  EvictionQueue by_worth_;
  EvictionQueue extras_by_worth_;
  AgeQueue in_both_by_age_;

  std::vector<bool> is_extra_;
  int64_t extras_ = 0;
  int64_t free_places_ = 0;  // Those that have been freed since the table was last full.
  std::vector<PageStake> stakes_;
  absl::flat_hash_map<uint64_t, Ghost> ghosts_;  // By BlockKey::Short().
  absl::btree_set<std::pair<int64_t, uint64_t>> ghosts_by_age_;
};

}  // namespace rekindle
