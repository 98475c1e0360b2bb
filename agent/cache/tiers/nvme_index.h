#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"
#include "agent/cache/tiers/block_table.h"

namespace rekindle {

// What one folder holds, and what must go for its quota to hold. Files go in this order: damaged
// and expired ones, those of other namespaces from the oldest, then the policy's victims.
class NvmeIndex {
 public:
  NvmeIndex(int64_t file_bytes, std::unique_ptr<EvictionPolicy> policy)
      : file_bytes_(file_bytes), blocks_(std::move(policy)) {}

  // Of every file, and of the writes under way.
  int64_t used_bytes() const { return (blocks_.size() + writes_) * file_bytes_ + other_bytes_; }
  bool Holds(const BlockKey& key) const { return blocks_.Find(key).has_value(); }
  const BlockTable& blocks() const { return blocks_; }

  // A whole block of our namespace that is not held yet.
  void Add(const BlockKey& key, absl::Time used);
  void AddForeign(const StoredFile& file);
  // A file that is to be removed whatever the quota.
  void AddDoomed(const StoredFile& file);
  // From now on the least recently used block goes first, whatever the policy.
  void EvictByAge() { evicts_by_age_ = true; }
  void BeginWrite() { ++writes_; }
  void EndWrite() { --writes_; }

  // Does nothing if the block is not here.
  void Use(const BlockKey& key, absl::Time used, ReuseClass kind);
  int BlocksWorthWriting(const ReuseForecast& forecast) {
    return blocks_.BlocksWorthWriting(forecast);
  }
  // These three are for a block that is here.
  void Pin(const BlockKey& key) { blocks_.Pin(Number(key)); }
  void Unpin(const BlockKey& key) { blocks_.Unpin(Number(key)); }
  void Forget(const BlockKey& key) { blocks_.Remove(Number(key)); }

  // Dooms the files that were last used at `cutoff` or before, adding to `evicted` the blocks among
  // them that were held. Returns when the oldest of the others was used.
  absl::Time DoomUsedBy(absl::Time cutoff, std::vector<BlockKey>& evicted);
  // A batch of files to remove on the way down to `target_bytes`. They count no longer, so nothing
  // may be written until they are gone. Adds to `evicted` the blocks among them that were held.
  std::vector<StoredFile> TakeRemovals(int64_t target_bytes, std::vector<BlockKey>& evicted);
  // A batch of files whose times on disk are out of date.
  std::vector<StoredFile> TakeTimeUpdates();

 private:
  int Number(const BlockKey& key) const;
  StoredFile TakeBlock(int block, std::vector<BlockKey>& evicted);
  StoredFile TakeDoomed();
  StoredFile TakeOldestForeign();

  const int64_t file_bytes_;
  BlockTable blocks_;
  bool evicts_by_age_ = false;
  int writes_ = 0;
  std::deque<StoredFile> doomed_;
  std::deque<StoredFile> foreign_;  // A heap, with the oldest on top.
  int64_t other_bytes_ = 0;         // Of `doomed_` and `foreign_`.
  std::vector<int> restamps_;
  std::vector<bool> in_restamps_;  // By block number.
};

}  // namespace rekindle
