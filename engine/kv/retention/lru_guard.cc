#include "engine/kv/retention/lru_guard.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace rekindle {
namespace {

constexpr size_t kMostAwaitedPages = 8192;

}  // namespace

void LruGuard::OnLookup(std::span<const BlockKey> keys, int64_t now_ns) {
  if (!TrimLru()) return;
  const int point = PointOf(keys, &Holders::tier);
  const int lru_point = PointOf(keys, &Holders::lru);
  budget_.AddLead(point - lru_point);

  // The request brings back what it lacks, so that is no longer at risk.
  const CacheGroup every_block = shape_.full_pages > 0 ? CacheGroup::kFull : CacheGroup::kWindow;
  for (int block = point; block < std::ssize(keys); ++block) DropGhosts(keys, {every_block, block});
  if (lru_point <= point || shape_.is_plain()) return;
  // It need not bring back LRU's checkpoint, which LRU would now keep for longer.
  for (const GroupBlock of : CheckpointAt(shape_, lru_point, block_tokens_)) {
    for (int page = 0; page < shape_.pages(of.group); ++page) {
      const uint64_t key = PageKey(shape_, of, keys[of.block], page, block_tokens_).Short();
      for (GuardedQueue& queue : queues_) {
        if (const auto ghost = queue.TakeGhost(key)) {
          queue.AddGhost(key, {now_ns, ghost->stake, /*is_counted=*/true});
        }
      }
    }
  }
}

// A page's stake is what follows it in its chain, back to the checkpoint before it if the model has
// checkpoints. To that come the other chains that branch off from there on, since they too would be
// of no use without it.
void LruGuard::OnEnd(const PrefixUse& use, int64_t now_ns) {
  if (queues_.empty()) return;
  TrimLru();
  int64_t capacity_pages = 0;
  for (const GuardedQueue& queue : queues_) capacity_pages += queue.table_.numbers();
  budget_.AddRequest(use.prompt_blocks, capacity_pages);
  last_request_ = last_request_ % PageStake::kMostRequests + 1;

  const std::vector<ChainPage> pages = ChainPages(shape_, use.keys, use.checkpoints, block_tokens_);
  const auto capped = [](int64_t blocks) {
    return std::min<int64_t>(blocks, PageStake::kMostBlocks);
  };
  auto point = use.checkpoints.rbegin();
  int64_t blocks = 0;
  int next_chain_blocks = 0;
  for (int64_t i = std::ssize(pages) - 1; i >= 0; --i) {
    const auto& [key, of] = pages[i];
    while (point != use.checkpoints.rend() && of.block < *point) {
      blocks += *point++;
      if (point != use.checkpoints.rend()) blocks -= *point;
    }
    PageStake stake = StakeOf(key);
    if (of.group == CacheGroup::kFull) {
      // If another chain was the last to use the next block, the one that used this parts here.
      const int earlier_blocks = stake.chain_blocks;
      if (std::exchange(next_chain_blocks, earlier_blocks) != earlier_blocks) {
        stake.branch_blocks = std::max<int>(stake.branch_blocks, earlier_blocks - of.block - 1);
      }
      blocks += stake.branch_blocks + (shape_.is_plain() ? 1 : 0);
    }
    stake.request = last_request_;
    stake.blocks = capped(blocks);
    stake.chain_blocks = capped(std::ssize(use.keys));
    Renew(key, stake, now_ns - i);
  }
}

PageStake LruGuard::StakeOf(const BlockKey& key) const {
  for (const GuardedQueue& queue : queues_) {
    if (const std::optional<int> number = queue.table_.NumberOf(key)) return queue.StakeOf(*number);
    const auto ghost = queue.ghosts_.find(key.Short());
    if (ghost != queue.ghosts_.end()) return ghost->second.stake;
  }
  return AwaitedStake(key.Short());
}

void LruGuard::Renew(const BlockKey& key, PageStake stake, int64_t used_ns) {
  for (GuardedQueue& queue : queues_) {
    if (const auto number = queue.table_.NumberOf(key)) return queue.SetStake(*number, stake);
    if (const auto ghost = queue.TakeGhost(key.Short())) {
      return queue.AddGhost(key.Short(), {used_ns, stake, ghost->is_counted});
    }
  }
  Await(key.Short(), stake);
}

void LruGuard::Await(uint64_t key, PageStake stake) {
  if (awaited_[0].size() >= kMostAwaitedPages) {
    std::swap(awaited_[0], awaited_[1]);
    awaited_[0].erase(awaited_[0].begin(), awaited_[0].end());
  }
  awaited_[0][key] = stake;
}

PageStake LruGuard::AwaitedStake(uint64_t key) const {
  for (const auto& awaited : awaited_) {
    if (const auto stake = awaited.find(key); stake != awaited.end()) return stake->second;
  }
  return {};
}

void LruGuard::OnAdd(GuardedQueue& queue, int number) {
  const uint64_t key = queue.table_.KeyOf(number).Short();
  queue.free_places_ = std::max<int64_t>(queue.free_places_ - 1, 0);
  queue.SetStake(number, AwaitedStake(key));
  for (GuardedQueue& any : queues_) {
    int released = 0;
    const auto ghost = any.TakeGhost(key, &released);
    if (!ghost) continue;
    queue.SetStake(number, ghost->stake);
    // The page was missed after its request's lookup, or without one.
    if (!ghost->is_counted) budget_.AddLead(-released);
  }
  queue.TrimLru();
}

bool LruGuard::MaySkip(std::span<const BlockKey> keys, int first) {
  TrimLru();
  const auto is_safe = [&](const BlockKey& key) {
    return std::ranges::any_of(queues_, [&](const GuardedQueue& queue) {
      return queue.table_.NumberOf(key) || queue.ghosts_.contains(key.Short());
    });
  };
  keys = keys.subspan(std::min<size_t>(first, keys.size()));
  return budget_.Covers(std::ssize(keys) - std::ranges::count_if(keys, is_safe));
}

void LruGuard::OnSkip(const BlockKey& key, int64_t now_ns) {
  if (queues_.empty() || HoldersOf(key).tier) return;
  // Which disk would have had the page does not matter, since chains are spread evenly.
  queues_[key.Short() % queues_.size()].AddGhost(
      key.Short(), {now_ns, AwaitedStake(key.Short()), /*is_counted=*/true});
}

void LruGuard::OnDemote(const BlockKey& key) {
  for (GuardedQueue& queue : queues_) queue.TakeGhost(key.Short());
}

LruGuard::Holders LruGuard::HoldersOf(const BlockKey& key) const {
  for (const GuardedQueue& queue : queues_) {
    if (const auto number = queue.table_.NumberOf(key)) return {true, !queue.is_extra(*number)};
    if (queue.ghosts_.contains(key.Short())) return {false, true};
  }
  return {};
}

int LruGuard::PointOf(std::span<const BlockKey> keys, bool Holders::*holder) const {
  const auto holds = [&](GroupBlock of) {
    for (int page = 0; page < shape_.pages(of.group); ++page) {
      if (!(HoldersOf(PageKey(shape_, of, keys[of.block], page, block_tokens_)).*holder)) {
        return false;
      }
    }
    return true;
  };
  int most = 0;
  while (most < std::ssize(keys) && holds({CacheGroup::kFull, most})) ++most;
  return ResumePoint(shape_, most, holds, block_tokens_);
}

void LruGuard::DropGhosts(std::span<const BlockKey> keys, GroupBlock of) {
  for (int page = 0; page < shape_.pages(of.group); ++page) {
    const uint64_t key = PageKey(shape_, of, keys[of.block], page, block_tokens_).Short();
    for (GuardedQueue& queue : queues_) {
      if (const auto ghost = queue.TakeGhost(key)) Await(key, ghost->stake);
    }
  }
}

bool LruGuard::TrimLru() {
  bool differs = false;
  for (GuardedQueue& queue : queues_) {
    queue.TrimLru();
    differs = differs || queue.extras_ > 0 || !queue.ghosts_.empty();
  }
  return differs;
}

}  // namespace rekindle
