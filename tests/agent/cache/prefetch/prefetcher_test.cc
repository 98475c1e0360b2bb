#include "agent/cache/prefetch/prefetcher.h"

#include <gtest/gtest.h>

#include "tests/agent/cache/test_blocks.h"

namespace rekindle {
namespace {

using enum PrefetchSource;

constexpr int kBlocks = 4;

// A Prefetcher over a disk that holds ten chains. Its loads succeed at once, and a block leaves
// host memory as soon as its slot is given back.
struct PrefetchNode {
  explicit PrefetchNode(const PredictionSources& predictions,
                        absl::Duration age = absl::InfiniteDuration())
      : max_age(age), prefetcher(limits, predictions, planner) {
    std::vector<StoredFile> files;
    for (int name = 0; name < 10; ++name) {
      for (const BlockKey& key : Keys(name)) files.push_back({key, 0, 100, now});
    }
    const JobId listing = planner.Plan(now).jobs.at(0).id;
    planner.DiskFound(listing, files, now);
    planner.DiskFinished(listing, std::nullopt, now);
  }

  static std::vector<BlockKey> Keys(int name) { return Chain(std::to_string(name), kBlocks); }

  void Wait(absl::Duration time) {
    const absl::Time end = now + time;
    for (absl::Time next = now; next <= end;) {
      now = next;
      const PrefetchPlan plan = prefetcher.Plan([&] { return links; }, now);
      for (const int slot : plan.ended) ASSERT_EQ(held.erase(slot), 1);
      for (const BlockKey& key : plan.loads) {
        held[++fetched] = key;
        prefetcher.Fetched(key, fetched);
      }
      next = plan.loads.empty() ? plan.wake_at : now;
    }
    now = end;
  }

  int64_t Held(int name) const {
    const std::vector<BlockKey> keys = Keys(name);
    return std::ranges::count_if(
        held, [&](const auto& slot) { return std::ranges::count(keys, slot.second) > 0; });
  }

  void Serve(int name, PrefixUse use = {}) {
    use.keys = Keys(name);
    use.prompt_blocks = kBlocks;
    for (const BlockKey& key : use.keys) prefetcher.OnLoad(key);
    prefetcher.OnPrefixUse(use, planner.Touch(use, now), now);
    Wait(absl::ZeroDuration());
  }

  const absl::Duration max_age;
  const CacheLimits limits = {.slots = 36,
                              .disks = 1,
                              .disk_quota_bytes = 10'000,
                              .block_bytes = 100,
                              .file_bytes = 100,
                              .max_age = max_age};
  absl::Time now = absl::FromUnixSeconds(1000);
  TierPlanner planner{limits};
  Prefetcher prefetcher;
  PerTier<Link> links;
  std::map<int, BlockKey> held;
  int fetched = 0;
};

TEST(PrefetcherTest, WaitsForAnIdleLinkHoldsAThirdOfTheTierAndLetsGo) {
  PrefetchNode node({});
  node.links[Tier::kNvme].queued_bytes = 100;
  for (int name = 0; name < 5; ++name)
    node.prefetcher.Request(kApi, PrefetchNode::Keys(name), node.now);
  node.Wait(absl::Seconds(1));
  EXPECT_EQ(node.fetched, 0);
  node.links[Tier::kNvme].queued_bytes = 0;
  node.Wait(absl::Seconds(1));
  EXPECT_EQ(node.held.size(), 12);

  node.Serve(0);
  node.Wait(absl::Seconds(1));
  EXPECT_EQ(node.Held(0), 0);
  EXPECT_EQ(node.Held(3), kBlocks);
  node.Wait(absl::Minutes(1));
  EXPECT_TRUE(node.held.empty());
  EXPECT_EQ(node.prefetcher.score(kApi).used_blocks, kBlocks);
  EXPECT_EQ(node.prefetcher.score(kApi).wasted_blocks, 3 * kBlocks);
}

TEST(PrefetcherTest, FetchesJustBeforeASteadyReturnButNotAnUnsteadyOne) {
  for (const bool is_steady : {true, false}) {
    PrefetchNode node({kRhythm});
    for (const int gap_s : {20, is_steady ? 21 : 60, 20}) {
      node.Serve(0);
      node.Wait(absl::Seconds(gap_s));
    }
    node.Serve(0);
    node.Wait(absl::Seconds(15));
    EXPECT_EQ(node.Held(0), 0);
    node.Wait(absl::Seconds(5));
    EXPECT_EQ(node.Held(0), is_steady ? kBlocks : 0);
  }
}

TEST(PrefetcherTest, FetchesAChainThatLeavesTheDeviceWhileItAwaitsATool) {
  for (const RequestEnding ending : {RequestEnding::kToolCall, RequestEnding::kStop}) {
    PrefetchNode node({kToolCall});
    std::vector<BlockChange> changes;
    for (const BlockKey& key : PrefetchNode::Keys(0)) changes.push_back({key, Tier::kDevice, true});
    node.prefetcher.OnDevice(changes, node.now);
    node.Serve(0, {.keys = {}, .ending = ending});
    node.Wait(absl::Seconds(5));
    EXPECT_EQ(node.fetched, 0);
    changes.back().held = false;
    node.prefetcher.OnDevice({&changes.back(), 1}, node.now);
    node.Wait(absl::Seconds(1));
    EXPECT_EQ(node.Held(0), ending == RequestEnding::kToolCall ? kBlocks : 0);
  }
}

TEST(PrefetcherTest, ContextLeadsOnlyToChainsOfTheSameTenantAndSalt) {
  const auto about = [](int topic, std::string tenant, std::string salt) {
    PrefixUse use = {.keys = {}, .tenant = std::move(tenant), .salt = std::move(salt)};
    use.embedding.emplace()[topic] = 1;
    return use;
  };
  for (const PrefetchSource source : {kFollows, kSimilar}) {
    for (const auto& [tenant, salt] : {std::pair("ab", ""), {"a", "b"}, {"ab", "c"}, {"x", ""}}) {
      PrefetchNode node({source});
      for (int name = 2; name < 6; ++name) node.Serve(name, about(name, "ab", ""));
      node.Serve(0, about(0, "ab", ""));
      node.Serve(1, about(0, tenant, salt));
      node.Wait(absl::Minutes(1));
      node.Serve(0, about(0, "ab", ""));
      const bool is_same = std::string(tenant) == "ab" && std::string(salt).empty();
      EXPECT_EQ(node.Held(1), is_same ? kBlocks : 0)
          << tenant << salt << PrefetchSourceName(source);
    }
  }
}

TEST(PrefetcherTest, ASourceThatIsWrongBacksOffAndComesBackWhenItIsRight) {
  PrefetchNode node({});
  const auto tries = [&](int candidates, bool are_right) {
    const int before = node.fetched;
    for (int i = 0; i < candidates; ++i) {
      node.prefetcher.Request(kFollows, PrefetchNode::Keys(0), node.now);
      node.Wait(absl::Seconds(1));
      if (are_right) node.Serve(0);
      node.Wait(absl::Minutes(2));
    }
    return (node.fetched - before) / kBlocks;
  };
  EXPECT_LT(tries(100, false), 30);
  EXPECT_EQ(tries(130, false), 2);
  tries(100, true);
  EXPECT_EQ(tries(20, true), 20);
}

TEST(PrefetcherTest, APredictionNeverHoldsABlockPastItsMaximumAge) {
  PrefetchNode node({kFollows}, absl::Seconds(8));
  for (const int name : {0, 1, 2}) node.Serve(name);
  node.Wait(absl::Seconds(5));
  node.Serve(0);
  EXPECT_EQ(node.Held(1), kBlocks);
  node.Wait(absl::Seconds(3));
  EXPECT_EQ(node.Held(1), 0);
}

TEST(PrefetcherTest, PredictionsReachTheSharedVolumeUnderAMaximumAge) {
  PrefetchNode node({kFollows}, absl::Hours(1));
  node.links[Tier::kShared].usable = true;
  const int not_on_disk = 10;
  for (const int name : {0, not_on_disk, 2}) node.Serve(name);
  const absl::Time used = node.now;
  node.Wait(absl::Seconds(5));
  node.Serve(0);
  ASSERT_EQ(node.Held(not_on_disk), kBlocks);
  EXPECT_EQ(node.prefetcher.LastUse(PrefetchNode::Keys(not_on_disk)[0]), used);
}

TEST(PrefetcherTest, APredictionGivesItsRoomToAQueuedRequest) {
  PrefetchNode node({});
  for (const int name : {0, 1, 2})
    node.prefetcher.Request(kRhythm, PrefetchNode::Keys(name), node.now);
  node.Wait(absl::Seconds(1));
  node.prefetcher.Request(kQueue, PrefetchNode::Keys(3), node.now);
  node.Wait(absl::Seconds(1));
  EXPECT_EQ(node.Held(3), kBlocks);
  EXPECT_EQ(node.Held(2), 0);
}

TEST(PrefetchPredictorTest, ItsMemoryIsBounded) {
  PrefetchPredictor predictor({kRhythm, kFollows, kToolCall});
  const PrefixUse use = {
      .keys = Chain("a", 1), .prompt_blocks = 1, .ending = RequestEnding::kToolCall};
  for (int i = 1; i < 10'000; ++i) predictor.OnPrefixUse(use, {{}, i, 0}, {}, absl::UnixEpoch());
  EXPECT_EQ(predictor.chains(), PrefetchPredictor::kMaxChains);
}

}  // namespace
}  // namespace rekindle
