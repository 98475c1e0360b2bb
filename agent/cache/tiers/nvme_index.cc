#include "agent/cache/tiers/nvme_index.h"

#include <algorithm>

#include "core/base/status.h"

namespace rekindle {

void NvmeIndex::Add(const BlockKey& key, absl::Time used) {
  blocks_.Unpin(blocks_.Add(key, used));
  if (std::ssize(has_stale_time_) < blocks_.numbers()) has_stale_time_.push_back(false);
}

void NvmeIndex::Use(const BlockKey& key, absl::Time used, ReuseClass kind) {
  const std::optional<int> block = blocks_.Find(key);
  if (!block || (blocks_.used(*block) == used && blocks_.kind(*block) == kind)) return;
  const bool is_same_time = blocks_.used(*block) == used;
  blocks_.Use(*block, used, kind);
  if (is_same_time) return;
  if (!has_stale_time_[*block]) stale_times_.push_back(*block);
  has_stale_time_[*block] = true;
}

void NvmeIndex::Demote(const BlockKey& key) {
  if (const std::optional<int> block = blocks_.Find(key)) {
    const absl::Time oldest = std::min(blocks_.used(*block), blocks_.OldestUse());
    Use(key, oldest - absl::Nanoseconds(1), blocks_.kind(*block));
  }
}

std::vector<StoredFile> NvmeIndex::TakeTimeUpdates() {
  std::vector<StoredFile> files;
  files.reserve(std::min(kMaxFilesPerDiskJob, stale_times_.size()));
  for (; files.size() < kMaxFilesPerDiskJob && !stale_times_.empty(); stale_times_.pop_back()) {
    const int block = stale_times_.back();
    has_stale_time_[block] = false;
    const BlockKey& key = blocks_.key(block);
    if (blocks_.Find(key) != block) continue;  // The block has been evicted since its use.
    files.push_back({.key = key, .size_bytes = file_bytes_, .used = blocks_.used(block)});
  }
  return files;
}

int NvmeIndex::Number(const BlockKey& key) const {
  const int block = blocks_.Find(key).value_or(-1);
  REKINDLE_CHECK(block >= 0);
  return block;
}

}  // namespace rekindle
