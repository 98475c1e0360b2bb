#include "agent/cache/tiers/nvme_index.h"

#include <algorithm>
#include <functional>

#include "core/base/status.h"

namespace rekindle {
namespace {

// Few enough that a healthy disk is done with them well within a job's deadline.
constexpr size_t kBatchFiles = 64;

}  // namespace

void NvmeIndex::Add(const BlockKey& key, absl::Time used) {
  blocks_.Unpin(blocks_.Add(key, used));
  if (std::ssize(in_restamps_) < blocks_.numbers()) in_restamps_.push_back(false);
}

void NvmeIndex::AddForeign(const StoredFile& file) {
  foreign_.push_back(file);
  std::ranges::push_heap(foreign_, std::greater(), &StoredFile::used);
  other_bytes_ += file.size_bytes;
}

void NvmeIndex::AddDoomed(const StoredFile& file) {
  doomed_.push_back(file);
  other_bytes_ += file.size_bytes;
}

void NvmeIndex::Use(const BlockKey& key, absl::Time used, ReuseClass kind) {
  const std::optional<int> block = blocks_.Find(key);
  if (!block || (blocks_.used(*block) == used && blocks_.kind(*block) == kind)) return;
  const bool is_same_time = blocks_.used(*block) == used;
  blocks_.Use(*block, used, kind);
  if (is_same_time) return;
  if (!in_restamps_[*block]) restamps_.push_back(*block);
  in_restamps_[*block] = true;
}

absl::Time NvmeIndex::DoomUsedBy(absl::Time cutoff, std::vector<BlockKey>& evicted) {
  while (!foreign_.empty() && foreign_.front().used <= cutoff) AddDoomed(TakeOldestForeign());
  for (std::optional<int> block; (block = blocks_.Oldest()) && blocks_.used(*block) <= cutoff;) {
    AddDoomed(TakeBlock(*block, evicted));
  }
  return std::min(blocks_.OldestUse(),
                  foreign_.empty() ? absl::InfiniteFuture() : foreign_.front().used);
}

std::vector<StoredFile> NvmeIndex::TakeRemovals(int64_t target_bytes,
                                                std::vector<BlockKey>& evicted) {
  std::vector<StoredFile> files;
  while (files.size() < kBatchFiles && !doomed_.empty()) files.push_back(TakeDoomed());
  while (files.size() < kBatchFiles && used_bytes() > target_bytes) {
    if (!foreign_.empty()) {
      files.push_back(TakeOldestForeign());
      continue;
    }
    const std::optional<int> victim = evicts_by_age_ ? blocks_.Oldest() : blocks_.Victim();
    if (!victim) break;
    files.push_back(TakeBlock(*victim, evicted));
  }
  return files;
}

std::vector<StoredFile> NvmeIndex::TakeTimeUpdates() {
  std::vector<StoredFile> files;
  files.reserve(std::min(kBatchFiles, restamps_.size()));
  for (; files.size() < kBatchFiles && !restamps_.empty(); restamps_.pop_back()) {
    const int block = restamps_.back();
    in_restamps_[block] = false;
    const BlockKey& key = blocks_.key(block);
    if (blocks_.Find(key) != block) continue;  // It has been evicted since.
    files.push_back({.key = key, .size_bytes = file_bytes_, .used = blocks_.used(block)});
  }
  return files;
}

int NvmeIndex::Number(const BlockKey& key) const {
  const int block = blocks_.Find(key).value_or(-1);
  REKINDLE_CHECK(block >= 0);
  return block;
}

StoredFile NvmeIndex::TakeBlock(int block, std::vector<BlockKey>& evicted) {
  evicted.push_back(blocks_.key(block));
  blocks_.Remove(block);
  return {.key = evicted.back(), .size_bytes = file_bytes_};
}

StoredFile NvmeIndex::TakeDoomed() {
  const StoredFile file = doomed_.front();
  doomed_.pop_front();
  other_bytes_ -= file.size_bytes;
  return file;
}

StoredFile NvmeIndex::TakeOldestForeign() {
  std::ranges::pop_heap(foreign_, std::greater(), &StoredFile::used);
  const StoredFile file = foreign_.back();
  foreign_.pop_back();
  other_bytes_ -= file.size_bytes;
  return file;
}

}  // namespace rekindle
