// Finds a prompt's latest checkpoint on the shared volume, which has no index.
#pragma once

#include <set>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "agent/cache/cache_plan.h"
#include "core/base/status.h"

namespace rekindle {

// A conversation that goes on has its checkpoint within a block or two of where its stored blocks
// end, and one that was edited has it at the start of the edited message. So a search tries every
// point until this many files have turned out to be missing.
inline constexpr int kMaxNearbyMisses = 64;
// It then tries only the multiples of CheckpointInterval(), where long prompts have checkpoints,
// and gives up after this many misses in all.
inline constexpr int kMaxCheckpointMisses = kMaxNearbyMisses + 16;

// Returns the blocks that the volume adds to those `held` elsewhere to complete the latest
// checkpoint of the chain with these `keys`. It searches backwards, by one page of each block that
// it tries, and then checks every page of the checkpoint that it has found. For a model with only
// a window, it also returns the block after the one that is missing, if that is there.
//
// `exists` says whether the volume has a page. Once `is_late` returns true the search ends, and
// trusts the pages that it was checking. They are seldom missing, since a block's last page is
// written last and evicted first.
StatusOr<std::vector<GroupBlock>> SearchCheckpoint(
    const CacheLimits& limits, std::span<const BlockKey> keys, const std::set<GroupBlock>& held,
    absl::FunctionRef<StatusOr<bool>(const BlockKey&)> exists, absl::FunctionRef<bool()> is_late);

}  // namespace rekindle
