#include "agent/cache/tiers/device_index.h"

#include <algorithm>
#include <functional>
#include <map>

#include "absl/container/flat_hash_set.h"

namespace rekindle {

void DeviceIndex::Apply(std::span<const BlockChange> changes, absl::Time now) {
  for (const BlockChange& change : changes) {
    Block& block = blocks_.try_emplace(change.key, Block{0, now, ++arrivals_}).first->second;
    block.copies += change.held ? 1 : -1;
    if (block.copies <= 0) blocks_.erase(change.key);
  }
}

void DeviceIndex::Touch(std::span<const BlockKey> keys, absl::Time now) {
  for (int i = 0; i < std::ssize(keys); ++i) {
    const auto block = blocks_.find(keys[i]);
    if (block == blocks_.end()) continue;
    block->second.used = now - absl::Nanoseconds(i);  // TierPlanner gives it the same time.
    block->second.arrival = 0;
  }
}

std::vector<StoredFile> DeviceIndex::InSavingOrder(std::vector<StoredFile> below,
                                                   absl::Time cutoff) const {
  std::map<int64_t, StoredFile> running;
  for (const auto& [key, block] : blocks_) {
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
