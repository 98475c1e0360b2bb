#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"
#include "agent/cache/tiers/nvme_index.h"

namespace rekindle {

// Chooses the files to remove from one NVMe disk, so that it keeps to its quota and to the maximum
// age. Files go in this order:
//   garbage   damaged and expired files, which go even if the disk is within its quota
//   foreign   files of other namespaces, such as an earlier model's, from the oldest
//   blocks    this cache's own blocks, as the index's EvictionPolicy ranks them
// NvmeQueue turns its choices into jobs. Not thread-safe.
class NvmeEvictor {
 public:
  // `index` must outlive this.
  NvmeEvictor(int64_t file_bytes, NvmeIndex& index) : file_bytes_(file_bytes), index_(index) {}

  // Returns all that counts against the quota: the index's bytes, the garbage and the foreign
  // files.
  int64_t used_bytes() const { return index_.used_bytes() + other_bytes_; }

  void AddGarbage(const StoredFile& file);
  void AddForeign(const StoredFile& file);
  // From now on the least recently used block goes first, whatever the policy says.
  void EvictByAge() { evicts_by_age_ = true; }

  // Turns the files that were last used at `cutoff` or before into garbage, except pinned blocks.
  // It adds the keys that leave the index to `evicted`. Returns when the oldest of the other
  // unpinned files was used.
  absl::Time EvictUsedBy(absl::Time cutoff, std::vector<BlockKey>& evicted);

  // Returns the files for one removal job: the garbage, and then as many others as bring
  // used_bytes() down to `target_bytes`, up to kMaxFilesPerDiskJob in all. It adds the keys that
  // leave the index to `evicted`. The files stop counting against the quota at once, so nothing may
  // be written until the job has finished.
  std::vector<StoredFile> TakeRemovals(int64_t target_bytes, absl::Time now,
                                       std::vector<BlockKey>& evicted);
  // Reports that the job for the last TakeRemovals() failed. Its files are tried again later.
  void RemovalFailed(absl::Time now);

 private:
  StoredFile TakeBlock(int block, std::vector<BlockKey>& evicted);
  StoredFile TakeGarbage();
  StoredFile TakeOldestForeign();

  const int64_t file_bytes_;
  NvmeIndex& index_;
  bool evicts_by_age_ = false;
  std::deque<StoredFile> garbage_;
  std::deque<StoredFile> foreign_;  // A heap, with the oldest file on top.
  int64_t other_bytes_ = 0;         // The size of `garbage_` and `foreign_` together.

  std::vector<StoredFile> removing_;   // The files of the last removal.
  std::vector<StoredFile> unremoved_;  // The files of failed removals, which await `retry_at_`.
  absl::Time retry_at_ = absl::InfiniteFuture();
};

}  // namespace rekindle
