#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "agent/cache/cache_plan.h"

namespace rekindle {

// Remembers where requests have left checkpoints, to tell which of them are superseded. Each turn
// of a conversation leaves one or two, which can take more room than the turn's own blocks. One is
// superseded once its conversation has resumed from a later one, unless several conversations or
// branches go through it. Only an edit of an old message could then use it.
//
// It serves models that are not plain, and its memory is bounded. Not thread-safe.
class CheckpointHistory {
 public:
  struct Update {
    int previous_point = 0;  // The latest checkpoint that earlier requests left on the chain.
    std::vector<int> superseded_points;  // Those that this request has superseded.
    std::vector<GroupBlock> superseded;  // The blocks that only their checkpoints need.
  };

  explicit CheckpointHistory(const CacheLimits& limits) : limits_(limits) {}

  Update Observe(const PrefixUse& use);

 private:
  struct Checkpoint {
    bool is_fork = false;
    // It is still remembered then, so that another conversation can show it to be a fork.
    bool is_superseded = false;
    // The block that came after it in the first request to go through it, other than its own.
    std::optional<uint64_t> next{};
  };
  // A checkpoint is found by the BlockKey::Short() of the last block before it.
  using Generation = absl::flat_hash_map<uint64_t, Checkpoint>;

  // Moves the checkpoint to the newer generation. Returns null if there is none.
  Checkpoint* Recall(uint64_t key);

  const CacheLimits limits_;
  // When the newer generation is full, the older is dropped whole.
  Generation newer_;
  Generation older_;
};

}  // namespace rekindle
