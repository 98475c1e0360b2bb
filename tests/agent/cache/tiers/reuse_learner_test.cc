// Checks that adaptive eviction keeps up with LRU in each tier below the device.
#include <gtest/gtest.h>

#include <set>

#include "agent/cache/chain_pages.h"
#include "agent/cache/shared/backdating.h"
#include "tests/agent/cache/modelled_node.h"
#include "tests/engine/kv/reuse_workloads.h"

namespace rekindle {
namespace {

enum class TierOrder : uint8_t { kLru, kLearnedAlone, kGuarded };
enum class Kept : uint8_t { kOnHost, kOnTwoDisks, kOnVolume };

constexpr CacheShape kHybridShape = {.window_pages = 1, .window_tokens = 65, .state_pages = 2};

// Returns the resume point of `use`, and gives it a checkpoint at its end if the model has them.
int Resume(const CacheShape& shape, PrefixUse& use,
           absl::FunctionRef<bool(const BlockKey&)> holds) {
  const auto most = static_cast<int>(std::ranges::find_if_not(use.keys, holds) - use.keys.begin());
  const int point = ResumePoint(shape, most, [&](GroupBlock of) {
    for (int page = 0; page < shape.pages(of.group); ++page) {
      if (!holds(PageKey(shape, of, use.keys[of.block], page))) return false;
    }
    return true;
  });
  use.checkpoints.push_back(use.prompt_blocks);
  if (shape.is_plain()) use.checkpoints.clear();
  return point;
}

// Serves each request from a whole node. With disks, host memory only stages blocks.
Hits ReplayOnNode(const ReuseWorkload& uses, CacheLimits limits, TierOrder order) {
  limits.eviction = order == TierOrder::kLru ? EvictionMode::kLru : EvictionMode::kAdaptive;
  ModelledNode node(limits);
  node.Settle();
  const std::set<BlockKey>& held = node.reported[limits.disks > 0 ? Tier::kNvme : Tier::kHost];
  Hits hits;
  for (PrefixUse use : uses) {
    node.now += absl::Seconds(1);
    if (order == TierOrder::kLearnedAlone) node.core.Touch(BoundlessUse(), node.now);
    hits.push_back(
        Resume(limits.shape, use, [&](const BlockKey& key) { return held.contains(key); }));
    node.Lookup(use.keys, use.tenant);
    node.Settle();
    ForEachChainPage(limits, use.keys, use.checkpoints, [&](const PlacedPage& page) {
      if (page.last_block < hits.back() && held.contains(page.key)) return;
      node.Store(page.key, page.last_block < node.last_prefix.disk_blocks);
    });
    node.Settle();
    node.core.Touch(use, node.now);
    node.Settle();
  }
  return hits;
}

// Serves each request from a volume that removes its oldest files.
Hits ReplayOnVolume(const ReuseWorkload& uses, const CacheLimits& limits, int pages,
                    TierOrder order) {
  ReuseModel model(kNodeAnchors, kBlockTokens);
  Backdater backdater(model, limits.shape, kBlockTokens, absl::InfiniteDuration());
  BlockTable files(NewLruPolicy());
  absl::Time now = kModelStart;
  Hits hits;
  for (PrefixUse use : uses) {
    now += absl::Seconds(1);
    hits.push_back(Resume(limits.shape, use,
                          [&](const BlockKey& key) { return files.Find(key).has_value(); }));
    if (order == TierOrder::kLearnedAlone) backdater.OnEnd(BoundlessUse(), {}, now);
    Backdating backdating;
    if (order != TierOrder::kLru) {
      backdating = backdater.OnEnd(use, model.Observe(use, now).forecast, now);
    }
    ForEachChainPage(limits, use.keys, use.checkpoints, [&](const PlacedPage& page) {
      const absl::Time used = now - backdating.Of(page.last_block) - page.place * kFileTimeStep;
      const std::optional<int> file = files.Find(page.key);
      if (!file) return files.Unpin(files.Add(page.key, used));
      files.Use(*file, std::max(used, files.used(*file)));
    });
    while (files.size() > pages) {
      const int oldest = files.Oldest().value_or(0);
      backdater.SetTurnover(now - files.used(oldest), now);
      files.Remove(oldest);
    }
  }
  return hits;
}

class LruBoundTest : public testing::TestWithParam<std::tuple<Kept, bool>> {
 protected:
  // `prompts` is the room, in prompts of 8 blocks.
  Lead LeadOf(const ReuseWorkload& uses, int prompts, TierOrder order) {
    const auto [kept, is_hybrid] = GetParam();
    const int pages = prompts * (is_hybrid ? 11 : 8);
    CacheLimits limits =
        kept == Kept::kOnTwoDisks ? ModelLimits(64, 2, pages / 2) : ModelLimits(pages, 0, 0);
    limits.host_tier = kept == Kept::kOnHost;
    if (is_hybrid) limits.shape = kHybridShape;
    const auto replay = [&, on_volume = kept == Kept::kOnVolume](TierOrder by) {
      return on_volume ? ReplayOnVolume(uses, limits, pages, by) : ReplayOnNode(uses, limits, by);
    };
    return LeadOver(replay(TierOrder::kLru), replay(order), uses);
  }
};

TEST_P(LruBoundTest, KeepsUpWhereTheLearnedOrderAloneDoesNot) {
  const ReuseWorkload uses = SwappingTenants(300, 70);
  EXPECT_LT(LeadOf(uses, 38, TierOrder::kLearnedAlone).at_end, -0.5);
  EXPECT_GT(LeadOf(uses, 38, TierOrder::kGuarded).at_worst, -0.5);
}

TEST_P(LruBoundTest, KeepsUpUnderChangingTraffic) {
  for (int seed = 0; seed < 6; ++seed) {
    const Lead lead =
        LeadOf(ChangingConversations(seed, 900), 8 << (seed % 3), TierOrder::kGuarded);
    // Which checkpoints LRU would hold is known only to within a few pages, which can decide one
    // request's whole hit. Early on, that is more than half a point.
    EXPECT_GT(std::get<bool>(GetParam()) ? lead.at_end : lead.at_worst, -0.5) << seed;
  }
}

TEST_P(LruBoundTest, GainsWhereLruIsShortOfRoom) {
  EXPECT_GT(LeadOf(SwappingTenants(1000, 1000), 27, TierOrder::kGuarded).at_end, 10);
}

INSTANTIATE_TEST_SUITE_P(, LruBoundTest,
                         testing::Combine(testing::Values(Kept::kOnHost, Kept::kOnTwoDisks,
                                                          Kept::kOnVolume),
                                          testing::Bool()));

}  // namespace
}  // namespace rekindle
