#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"
#include "agent/cache/tiers/block_table.h"

namespace rekindle {

// The most files in one job that removes files or updates their times. A healthy disk is done with
// so few well within the job's deadline.
inline constexpr size_t kMaxFilesPerDiskJob = 64;

// Records which of this cache's blocks one disk holds, and when each was last used. The files'
// modification times record that too, but lag behind, so the index also tracks which files need a
// new time. Not thread-safe.
class NvmeIndex {
 public:
  NvmeIndex(int64_t file_bytes, std::unique_ptr<EvictionPolicy> policy)
      : file_bytes_(file_bytes), blocks_(std::move(policy)) {}

  // Counts the blocks' files and the writes under way.
  int64_t used_bytes() const { return (blocks_.size() + writes_) * file_bytes_; }
  bool Holds(const BlockKey& key) const { return blocks_.Find(key).has_value(); }
  BlockTable& blocks() { return blocks_; }
  const BlockTable& blocks() const { return blocks_; }

  // The block must not be held yet.
  void Add(const BlockKey& key, absl::Time used);
  void BeginWrite() { ++writes_; }
  void EndWrite() { --writes_; }
  // Records a use of the block, if it is held.
  void Use(const BlockKey& key, absl::Time used, ReuseClass kind);
  // Makes the block, if it is held, the least recently used one.
  void Demote(const BlockKey& key);

  // The block must be held for these three.
  void Pin(const BlockKey& key) { blocks_.Pin(Number(key)); }
  void Unpin(const BlockKey& key) { blocks_.Unpin(Number(key)); }
  void Forget(const BlockKey& key) { blocks_.Remove(Number(key)); }

  // Returns one job's worth of files whose times on disk are out of date.
  std::vector<StoredFile> TakeTimeUpdates();

 private:
  int Number(const BlockKey& key) const;

  const int64_t file_bytes_;
  BlockTable blocks_;
  int writes_ = 0;
  std::vector<int> stale_times_;      // The numbers of the blocks whose files need a new time.
  std::vector<bool> has_stale_time_;  // Says for each number whether it is in `stale_times_`.
};

}  // namespace rekindle
