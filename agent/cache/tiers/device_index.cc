#include "agent/cache/tiers/device_index.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

namespace rekindle {
namespace {

// An offer is normally followed by its report at once. This bounds those that never are.
constexpr size_t kMaxUnreportedOffers = 1 << 16;

}  // namespace

void DeviceIndex::Apply(std::span<const BlockChange> changes, absl::Time now) {
  for (const BlockChange& change : changes) {
    Block& block =
        blocks_.try_emplace(change.key, Block{0, saves_all_, now, ++arrivals_}).first->second;
    if (!offered_.empty() && offered_.erase(change.key) > 0) block.is_worth_saving = true;
    block.copies += change.held ? 1 : -1;
    if (block.copies <= 0) blocks_.erase(change.key);
  }
}

bool DeviceIndex::Offer(const BlockKey& key) {
  if (saves_all_) return false;
  if (const auto block = blocks_.find(key); block != blocks_.end()) {
    return !std::exchange(block->second.is_worth_saving, true);
  }
  if (offered_.size() >= kMaxUnreportedOffers) offered_.clear();
  offered_.insert(key);
  return false;
}

void DeviceIndex::Touch(const BlockKey& key, absl::Time used) {
  const auto block = blocks_.find(key);
  if (block != blocks_.end()) block->second = {block->second.copies, true, used, 0};
}

bool DeviceIndex::IsWorthSaving(const BlockKey& key) const {
  if (saves_all_) return true;
  const auto block = blocks_.find(key);
  return block != blocks_.end() && block->second.is_worth_saving;
}

std::vector<StoredFile> DeviceIndex::InSavingOrder(std::vector<StoredFile> below,
                                                   absl::Time cutoff) const {
  std::map<int64_t, StoredFile> running;
  for (const auto& [key, block] : blocks_) {
    if (!block.is_worth_saving) continue;
    (block.arrival > 0 ? running[block.arrival] : below.emplace_back()) = {.key = key,
                                                                           .used = block.used};
  }
  std::ranges::sort(below, std::greater(), &StoredFile::used);

  std::vector<StoredFile> files;
  absl::flat_hash_set<BlockKey> listed;
  const auto add = [&](const StoredFile& file) {
    if (file.used > cutoff && listed.insert(file.key).second) files.push_back(file);
  };
  for (const auto& [arrival, file] : running) add(file);
  for (const StoredFile& file : below) add(file);
  return files;
}

}  // namespace rekindle
