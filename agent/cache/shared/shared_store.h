#pragma once

#include <cstddef>
#include <span>

#include "absl/time/time.h"
#include "agent/cache/shared/volume_files.h"
#include "core/base/status.h"

namespace rekindle {

// Finds, marks and writes one model's blocks on the shared volume. No agent keeps an index of the
// volume, so every question is put to the files themselves.
//
// Thread-safe. Calls block. The times given are the agent's, and files carry the volume's, so the
// clocks of the nodes need not agree.
class SharedStore {
 public:
  // `files` outlives this. Each use of a block asks for it to be kept for `max_age`, as
  // age_limits.h describes.
  explicit SharedStore(VolumeFiles& files, absl::Duration max_age = absl::InfiniteDuration());

  // Returns whether the block is on the volume, and was used after `cutoff`.
  StatusOr<bool> Holds(const BlockKey& key, absl::Time cutoff) const;
  // Returns how many of a chain's `keys`, counted from the first, are on the volume and were used
  // after `cutoff`. It bisects, so it may overlook a missing block between two that are there.
  StatusOr<int> HeldRun(std::span<const BlockKey> keys, absl::Time cutoff) const;
  // Records a use of the block, and returns whether it is there. A file's time never moves back.
  StatusOr<bool> MarkUsed(const BlockKey& key, absl::Time used) const;
  // Returns false, and only marks the block as used, if it is there already.
  StatusOr<bool> Write(const BlockKey& key, std::span<const std::byte> block,
                       absl::Time used) const;

 private:
  VolumeFiles& files_;
  const absl::Duration wanted_for_;
};

}  // namespace rekindle
