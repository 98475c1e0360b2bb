#include "agent/cache/shared/shared_store.h"

#include <algorithm>
#include <optional>

namespace rekindle {
namespace {

// This stands for "no age limit" in a file's access time, which some file systems keep in 32 bits.
constexpr absl::Duration kLongestWanted = absl::Hours(10 * 365 * 24);

}  // namespace

SharedStore::SharedStore(VolumeFiles& files, absl::Duration max_age)
    : files_(files), wanted_for_(std::min(max_age, kLongestWanted)) {}

StatusOr<bool> SharedStore::Holds(const BlockKey& key, absl::Time cutoff) const {
  ASSIGN_OR_RETURN(const std::optional<FileUse> last, files_.Stat(key));
  return last && last->used > files_.VolumeTime(cutoff);
}

// For most prompts the volume has none of the blocks asked about, so the first key is tried first.
StatusOr<int> SharedStore::HeldRun(std::span<const BlockKey> keys, absl::Time cutoff) const {
  int low = 0;
  int high = static_cast<int>(keys.size());
  for (int probe = 0; low < high; probe = (low + high) / 2) {
    ASSIGN_OR_RETURN(const bool is_held, Holds(keys[probe], cutoff));
    if (is_held) {
      low = probe + 1;
    } else {
      high = probe;
    }
  }
  return low;
}

StatusOr<bool> SharedStore::MarkUsed(const BlockKey& key, absl::Time used) const {
  ASSIGN_OR_RETURN(const std::optional<FileUse> last, files_.Stat(key));
  if (!last) return false;
  const absl::Time time = files_.VolumeTime(used);
  if (last->used < time || last->wanted_until < time + wanted_for_) {
    files_.SetTimes(key, std::max(last->used, time),
                    std::max(last->wanted_until, time + wanted_for_));
  }
  return true;
}

StatusOr<bool> SharedStore::Write(const BlockKey& key, std::span<const std::byte> block,
                                  absl::Time used) const {
  ASSIGN_OR_RETURN(const bool exists, MarkUsed(key, used));
  if (exists) return false;
  const absl::Time time = files_.VolumeTime(used);
  RETURN_IF_ERROR(files_.Create(key, block, time, time + wanted_for_));
  return true;
}

}  // namespace rekindle
