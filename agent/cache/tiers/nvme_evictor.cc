#include "agent/cache/tiers/nvme_evictor.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

namespace rekindle {
namespace {

// Without another try, a disk that was read-only for a while would keep files past its quota and
// past their maximum age.
constexpr absl::Duration kRemoveAgainAfter = absl::Minutes(10);

}  // namespace

void NvmeEvictor::AddGarbage(const StoredFile& file) {
  garbage_.push_back(file);
  other_bytes_ += file.size_bytes;
}

void NvmeEvictor::AddForeign(const StoredFile& file) {
  foreign_.push_back(file);
  std::ranges::push_heap(foreign_, std::greater(), &StoredFile::used);
  other_bytes_ += file.size_bytes;
}

absl::Time NvmeEvictor::EvictUsedBy(absl::Time cutoff, std::vector<BlockKey>& evicted) {
  while (!foreign_.empty() && foreign_.front().used <= cutoff) AddGarbage(TakeOldestForeign());
  BlockTable& blocks = index_.blocks();
  for (std::optional<int> block; (block = blocks.Oldest()) && blocks.used(*block) <= cutoff;) {
    AddGarbage(TakeBlock(*block, evicted));
  }
  return std::min(blocks.OldestUse(),
                  foreign_.empty() ? absl::InfiniteFuture() : foreign_.front().used);
}

std::vector<StoredFile> NvmeEvictor::TakeRemovals(int64_t target_bytes, absl::Time now,
                                                  std::vector<BlockKey>& evicted) {
  if (now >= retry_at_) {
    retry_at_ = absl::InfiniteFuture();
    for (const StoredFile& file : std::exchange(unremoved_, {})) {
      // A block that has been written again since the failure stays.
      if (file.space != 0 || !index_.Holds(file.key)) AddGarbage(file);
    }
  }
  removing_.clear();
  while (removing_.size() < kMaxFilesPerDiskJob && !garbage_.empty()) {
    removing_.push_back(TakeGarbage());
  }
  BlockTable& blocks = index_.blocks();
  while (removing_.size() < kMaxFilesPerDiskJob && used_bytes() > target_bytes) {
    if (!foreign_.empty()) {
      removing_.push_back(TakeOldestForeign());
      continue;
    }
    const std::optional<int> victim = evicts_by_age_ ? blocks.Oldest() : blocks.TakeVictim();
    if (!victim) break;
    removing_.push_back(TakeBlock(*victim, evicted));
  }
  return removing_;
}

void NvmeEvictor::RemovalFailed(absl::Time now) {
  unremoved_.insert(unremoved_.end(), removing_.begin(), removing_.end());
  retry_at_ = std::min(retry_at_, now + kRemoveAgainAfter);
}

StoredFile NvmeEvictor::TakeBlock(int block, std::vector<BlockKey>& evicted) {
  evicted.push_back(index_.blocks().key(block));
  index_.blocks().Remove(block);
  return {.key = evicted.back(), .size_bytes = file_bytes_};
}

StoredFile NvmeEvictor::TakeGarbage() {
  const StoredFile file = garbage_.front();
  garbage_.pop_front();
  other_bytes_ -= file.size_bytes;
  return file;
}

StoredFile NvmeEvictor::TakeOldestForeign() {
  std::ranges::pop_heap(foreign_, std::greater(), &StoredFile::used);
  const StoredFile file = foreign_.back();
  foreign_.pop_back();
  other_bytes_ -= file.size_bytes;
  return file;
}

}  // namespace rekindle
