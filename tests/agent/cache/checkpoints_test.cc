// Tests what host memory and the disks do with the checkpoints of windows and recurrent states.
#include <gtest/gtest.h>

#include <memory>
#include <set>

#include "agent/cache/cache_options.h"
#include "tests/agent/cache/cache_rig.h"
#include "tests/agent/cache/checkpoint_shapes.h"
#include "tests/agent/cache/modelled_node.h"

namespace rekindle {
namespace {

class CheckpointsTest : public testing::TestWithParam<CacheShape> {
 protected:
  ModelledNode& Start(int slots, int disk_blocks, bool host_tier = true) {
    CacheLimits limits = ModelLimits(slots, disk_blocks > 0 ? 1 : 0, disk_blocks);
    limits.shape = shape_;
    limits.host_tier = host_tier;
    node_ = std::make_unique<ModelledNode>(limits);
    return *node_;
  }

  // Acts as a request whose chain is the first points.back() blocks of `keys`.
  void Turn(const std::vector<BlockKey>& keys, const std::vector<int>& points) {
    const std::vector chain(keys.begin(), keys.begin() + points.back());
    node_->now += absl::Seconds(1);
    for (const BlockKey& key : PageKeys(shape_, chain, points)) node_->Store(key);
    node_->Settle();
    node_->core.Touch({.keys = chain, .prompt_blocks = points.back(), .checkpoints = points},
                      node_->now);
    node_->Settle();
  }

  int Resume(const std::vector<BlockKey>& keys, int blocks) {
    node_->Lookup({keys.begin(), keys.begin() + blocks});
    node_->Settle();
    return PointOf(shape_, node_->last_prefix, blocks);
  }

  std::vector<BlockKey> Checkpoint(int point) const { return CheckpointKeys(shape_, keys_, point); }
  int Pages(const std::vector<int>& points) const {
    return static_cast<int>(PageKeys(shape_, std::span(keys_).first(points.back()), points).size());
  }

  const CacheShape shape_ = GetParam();
  const std::vector<BlockKey> keys_ = Chain("a", 40);
  std::unique_ptr<ModelledNode> node_;
};

TEST_P(CheckpointsTest, ALookupFindsEveryCheckpointThatIsWhole) {
  ModelledNode& node = Start(100, 0);
  Turn(keys_, {2, 10, 20});
  EXPECT_EQ(Resume(keys_, 40), 20);
  EXPECT_EQ(node.last_prefix.tiers.size(), 20 * shape_.full_pages);
  EXPECT_EQ(PointOf(shape_, {std::vector<Tier>(19), 0, node.last_prefix.checkpoints}, 19), 10);
  EXPECT_EQ(Resume(keys_, 9), 2);

  std::vector<BlockKey> pages = PageKeys(shape_, keys_, {30});
  std::erase(pages, Checkpoint(30)[2]);
  for (const BlockKey& key : pages) node.Store(key);
  node.Settle();
  EXPECT_EQ(Resume(keys_, 40), 20);
}

TEST_P(CheckpointsTest, AHostTierSmallerThanACheckpointPassesItOnToASlowDisk) {
  ModelledNode& node = Start(2, 100);
  node.Settle();
  const std::vector<BlockKey> pages = PageKeys(shape_, std::span(keys_).first(6), {6});
  for (const BlockKey& key : pages) node.Store(key);
  node.FillStores();
  node.now += 2 * node.limits.max_write_wait;
  node.FillStores();
  node.Settle();
  EXPECT_EQ(node.OnDisk(pages), std::ssize(pages));
  EXPECT_EQ(Resume(keys_, 40), 6);
  EXPECT_EQ(node.last_prefix.checkpoints.begin()->second, Tier::kNvme);
  for (const BlockKey& key : pages) node.Load(key);
  node.Settle();
  EXPECT_EQ(node.hits, std::ssize(pages));
}

TEST_P(CheckpointsTest, ADiskThatIsStillBeingListedGivesItsLatestWholeCheckpoint) {
  for (const bool is_damaged : {false, true}) {
    ModelledNode& node = Start(8, 1000);
    for (const BlockKey& key : PageKeys(shape_, keys_, {6, 12, 18, 24, 30})) {
      node.disks[0].insert(key);
    }
    if (is_damaged) node.disks[0].erase(Checkpoint(30).back());
    node.Plan();
    ASSERT_EQ(node.Running(DiskJob::Kind::kList), 1);
    node.Lookup(keys_);
    for (node.Plan(); node.jobs.size() > 1; node.Plan()) node.Finish(1);
    ASSERT_TRUE(node.calls.empty());
    EXPECT_EQ(PointOf(shape_, node.last_prefix, 40), is_damaged ? 24 : 30);
  }
}

TEST_P(CheckpointsTest, AChainLosesItsLatestCheckpointBeforeItsEarlierOnes) {
  ModelledNode& node = Start(Pages({8, 16}), 0);
  Turn(keys_, {8, 16});
  node.Save(Chain("b", Pages({8, 16}) - Pages({8})));
  EXPECT_EQ(Resume(keys_, 40), 8);
}

TEST_P(CheckpointsTest, ALookupMarksTheLatestCheckpointAsUsed) {
  ModelledNode& node = Start(Pages({8, 16}), 0);
  Turn(keys_, {8, 16});
  node.now += absl::Seconds(1);
  Resume(keys_, 40);
  node.Save(Chain("b", Pages({8, 16}) - Pages({16})));
  EXPECT_EQ(Resume(keys_, 40), 16);
  EXPECT_EQ(Resume(keys_, 15), 0);
}

TEST_P(CheckpointsTest, ASupersededCheckpointGoesBeforeAnOlderConversation) {
  for (const bool on_disk : {false, true}) {
    const int room = Pages({8}) + Pages({10, 20, 30});
    ModelledNode& node = on_disk ? Start(4, room, /*host_tier=*/false) : Start(room, 0);
    const std::vector<BlockKey> older = Chain("older", 8);
    Turn(older, {8});
    for (const int point : {10, 20, 30}) Turn(keys_, {point});
    node.Save(Chain("b", static_cast<int>(Checkpoint(10).size())));
    EXPECT_EQ(Resume(older, 8), 8);
    EXPECT_EQ(Resume(keys_, 40), 30);
    EXPECT_EQ(Resume(keys_, 29), 20);
    EXPECT_EQ(Resume(keys_, 19), 0);
  }
}

TEST_P(CheckpointsTest, ACheckpointThatTwoBranchesGoThroughIsNotSuperseded) {
  CacheLimits limits;
  limits.shape = shape_;
  for (const bool branches : {false, true}) {
    CheckpointHistory history(limits);
    const auto turn = [&](std::vector<BlockKey> keys, int point) {
      keys.resize(point);
      return history.Observe({.keys = keys, .prompt_blocks = point, .checkpoints = {point}});
    };
    std::vector<BlockKey> branch = Chain("branch", 40);
    std::copy_n(keys_.begin(), 10, branch.begin());
    turn(keys_, 10);
    EXPECT_EQ(turn(keys_, 20).previous_point, 10);
    if (branches) turn(branch, 15);
    EXPECT_EQ(turn(keys_, 30).superseded, CheckpointAt(shape_, branches ? 0 : 10));
  }
}

TEST_P(CheckpointsTest, ASystemPromptsCheckpointOutlastsConversationsThatNeverOverlap) {
  CheckpointHistory history({.shape = shape_});
  for (int conversation = 0; conversation < 5; ++conversation) {
    std::vector<BlockKey> keys = Chain(std::to_string(conversation), 30);
    std::copy_n(keys_.begin(), 10, keys.begin());
    // The first message is so short that the first prompt's checkpoint is the system prompt's.
    for (const int point : {10, 20, 30}) {
      const std::vector chain(keys.begin(), keys.begin() + point);
      const std::vector<int> superseded =
          history.Observe({.keys = chain, .prompt_blocks = point, .checkpoints = {point}})
              .superseded_points;
      EXPECT_EQ(std::ranges::count(superseded, 10), conversation == 0 && point == 30 ? 1 : 0);
    }
  }
}

TEST_P(CheckpointsTest, ATurnThatReplacesAQueuedOneWritesItsCheckpointsToTheVolume) {
  CacheLimits limits = ModelLimits(16, 0, 0);
  limits.shape = shape_;
  limits.shared_quota_bytes = 1000 * kModelBlockBytes;
  CacheCore core(limits, {}, absl::Seconds(10));
  const auto end_turn = [&](int blocks, const std::vector<int>& points) {
    const std::vector chain(keys_.begin(), keys_.begin() + blocks);
    core.Touch({.keys = chain, .prompt_blocks = blocks, .checkpoints = points}, kModelStart);
  };
  end_turn(12, {6, 12});
  end_turn(20, {12, 20});
  end_turn(30, {20, 30});
  end_turn(40, {});  // It was cancelled while it waited.
  std::multiset<BlockKey> surveyed;
  for (const SharedJob& job : core.Plan(kModelStart, ExpectedLoads(kModelBlockBytes)).shared_jobs) {
    for (const StoredFile& file : job.files) surveyed.insert(file.key);
  }
  for (const int point : {6, 30}) {
    for (const BlockKey& key : Checkpoint(point)) EXPECT_EQ(surveyed.count(key), 1) << point;
  }
  // A model with only a window writes every block.
  EXPECT_EQ(surveyed.count(Checkpoint(12).back()), shape_.full_pages > 0 ? 0 : 1);
}

TEST_P(CheckpointsTest, SavingWritesOnlyThePagesThatAnEngineOffered) {
  ModelledNode& node = Start(16, 100, /*host_tier=*/false);
  const auto hold = [&](int point) {
    for (const BlockKey& key : Checkpoint(point)) {
      node.core.OnDevice({{{key, Tier::kDevice, true}}}, node.now);
    }
  };
  hold(6);
  node.Compute(Checkpoint(12), /*to_disk=*/false);
  hold(18);
  node.Settle();
  node.core.BeginSaving(node.now);
  hold(24);
  node.Compute(Checkpoint(30), /*to_disk=*/false);
  for (const BlockKey& key : Checkpoint(18)) node.Store(key, /*to_disk=*/false);
  node.Settle();
  for (const int point : {6, 12, 18, 24, 30}) {
    const bool was_offered = point != 6 && point != 24;
    EXPECT_EQ(node.OnDisk(Checkpoint(point)), was_offered ? Checkpoint(point).size() : 0) << point;
  }
}

TEST_P(CheckpointsTest, APredictionFetchesTheRunAndTheCheckpointThatTheNextTurnNeeds) {
  for (const bool repeats_answers : {true, false}) {
    PrefetchPredictor predictor({PrefetchSource::kRhythm}, shape_);
    std::vector<BlockKey> chain;
    for (int turn = 1; turn <= 4; ++turn) {
      const int prompt = 8 * turn;
      chain.assign(keys_.begin(), keys_.begin() + prompt + 5);
      if (!repeats_answers)
        std::ranges::copy(Chain(std::to_string(turn), 5), chain.begin() + prompt);
      predictor.OnPrefixUse(
          {.keys = chain, .prompt_blocks = prompt, .checkpoints = {prompt, prompt + 5}},
          {.forecast = {}, .use = turn, .previous = turn - 1}, absl::ZeroDuration(),
          kModelStart + turn * absl::Seconds(10));
    }
    const std::vector<PrefetchCandidate> due = predictor.TakeCandidates(absl::InfiniteFuture());
    ASSERT_EQ(due.size(), 1);
    const int point = repeats_answers ? 37 : 32;
    EXPECT_EQ(*due[0].keys, PageKeys(shape_, std::span(chain).first(point), {point}));
  }
}

TEST_P(CheckpointsTest, APromptThatIsRepeatedWithTheSameAnswerNeedsThePromptsCheckpoint) {
  PrefetchPredictor predictor({PrefetchSource::kRhythm}, shape_);
  for (int turn = 1; turn <= 4; ++turn) {
    predictor.OnPrefixUse({.keys = keys_, .prompt_blocks = 30, .checkpoints = {30, 40}},
                          {.forecast = {}, .use = turn, .previous = turn - 1}, absl::ZeroDuration(),
                          kModelStart + turn * absl::Seconds(10));
  }
  EXPECT_EQ(*predictor.TakeCandidates(absl::InfiniteFuture()).at(0).keys,
            PageKeys(shape_, std::span(keys_).first(30), {30}));
}

TEST_P(CheckpointsTest, ATierThatCannotHoldOneCheckpointIsWarnedOf) {
  CacheOptions options = OptionsFor("unused", 3, static_cast<int>(Checkpoint(20).size()));
  options.shape = shape_;
  ExpectOneLogLine("the host cache is too small for this model",
                   [&] { WarnOfTiersTooSmall(options, LimitsOf(options)); });
}

INSTANTIATE_TEST_SUITE_P(Shapes, CheckpointsTest,
                         testing::Values(kRecurrentShape, kMixedShape, kWindowShape));

}  // namespace
}  // namespace rekindle
