#include "agent/cache/tiers/checkpoint_history.h"

#include <algorithm>
#include <set>
#include <utility>

namespace rekindle {
namespace {

// A checkpoint takes megabytes at the least, so a node's tiers seldom hold more than this.
constexpr size_t kCheckpointsPerGeneration = 50'000;

}  // namespace

CheckpointHistory::Checkpoint* CheckpointHistory::Recall(uint64_t key) {
  if (auto old = older_.extract(key)) newer_.insert(std::move(old));
  const auto found = newer_.find(key);
  return found == newer_.end() ? nullptr : &found->second;
}

CheckpointHistory::Update CheckpointHistory::Observe(const PrefixUse& use) {
  if (newer_.size() >= kCheckpointsPerGeneration) older_ = std::exchange(newer_, {});
  Update update;
  std::vector<int> kept = use.checkpoints;
  for (int point = static_cast<int>(use.keys.size()); point > 0; --point) {
    Checkpoint* checkpoint = Recall(use.keys[point - 1].Short());
    if (checkpoint == nullptr) continue;
    if (point < std::ssize(use.keys)) {
      const uint64_t next = use.keys[point].Short();
      checkpoint->is_fork |= std::exchange(checkpoint->next, next).value_or(next) != next;
    }
    update.previous_point = std::max(update.previous_point, point);
    const bool is_kept = point == update.previous_point || checkpoint->is_fork ||
                         std::ranges::binary_search(use.checkpoints, point);
    const bool was_superseded = std::exchange(checkpoint->is_superseded, !is_kept);
    if (is_kept) {
      kept.push_back(point);
    } else if (!was_superseded) {
      update.superseded_points.push_back(point);
    }
  }
  // A new checkpoint before the prompt's last whole block was taken for other prompts' sake.
  for (const int point : use.checkpoints) {
    if (point == 0) continue;
    newer_.try_emplace(use.keys[point - 1].Short(), Checkpoint{point < use.prompt_blocks});
  }

  std::set<GroupBlock> blocks;  // Neighbouring checkpoints share blocks of their windows.
  for (const int point : update.superseded_points) {
    for (const GroupBlock of : CheckpointAt(limits_.shape, point, limits_.block_tokens)) {
      blocks.insert(of);
    }
  }
  for (const int point : kept) {
    for (const GroupBlock of : CheckpointAt(limits_.shape, point, limits_.block_tokens)) {
      blocks.erase(of);
    }
  }
  update.superseded.assign(blocks.begin(), blocks.end());
  return update;
}

}  // namespace rekindle
