#include "agent/cache/shared/checkpoint_search.h"

#include <gtest/gtest.h>

#include <limits>
#include <random>

#include "engine/kv/checkpoint_schedule.h"
#include "tests/agent/cache/checkpoint_shapes.h"
#include "tests/agent/cache/shared/shared_tier_fixture.h"

namespace rekindle {
namespace {

// A volume that is a set of keys, and that counts the questions put to it.
struct CountedVolume {
  int Search(const std::vector<BlockKey>& keys, std::set<GroupBlock> held = {}) {
    probes = 0;
    const auto exists = [&](const BlockKey& key) -> StatusOr<bool> {
      ++probes;
      return pages.contains(key);
    };
    const auto is_late = [&] { return probes >= late_after; };
    const auto found = SearchCheckpoint({.shape = shape}, keys, held, exists, is_late);
    held.insert(found->begin(), found->end());
    return ResumePoint(shape, static_cast<int>(keys.size()),
                       [&](GroupBlock of) { return held.contains(of); });
  }

  void Add(const std::vector<BlockKey>& keys, int point) {
    for (const BlockKey& key : CheckpointKeys(shape, keys, point)) pages.insert(key);
  }

  CacheShape shape;
  std::set<BlockKey> pages{};
  int late_after = std::numeric_limits<int>::max();
  int probes = 0;
};

TEST(CheckpointSearchTest, ItAgreesWithAskingForEveryPage) {
  const CacheShape both = {.window_pages = 2, .window_tokens = 100, .state_pages = 3};
  const std::vector<BlockKey> keys = Chain("a", 24);
  std::mt19937 random(1);
  for (const CacheShape& shape : {kRecurrentShape, kMixedShape, kWindowShape, both}) {
    for (int round = 0; round < 300; ++round) {
      CountedVolume volume = {shape};
      for (int i = 0; i < 4; ++i) volume.Add(keys, static_cast<int>(random() % 25));
      std::erase_if(volume.pages, [&](const BlockKey&) { return random() % 8 == 0; });
      std::set<GroupBlock> held;
      for (const GroupBlock of : CheckpointAt(shape, static_cast<int>(random() % 25))) {
        if (random() % 4 != 0) held.insert(of);
      }
      const int expected = ResumePoint(shape, 24, [&](GroupBlock of) {
        bool is_whole = true;
        for (int page = 0; page < shape.pages(of.group); ++page) {
          is_whole &= volume.pages.contains(PageKey(shape, of, keys[of.block], page));
        }
        return is_whole || held.contains(of);
      });
      ASSERT_EQ(volume.Search(keys, held), expected) << round;
    }
  }
}

TEST(CheckpointSearchTest, ItsProbesAreFewAndBounded) {
  const std::vector<BlockKey> keys = Chain("a", 2000);
  CountedVolume states = {{.state_pages = 38}};
  EXPECT_EQ(states.Search(keys), 0);
  EXPECT_GE(states.probes, kMaxNearbyMisses);
  EXPECT_LE(states.probes, kMaxCheckpointMisses);
  const int interval = CheckpointInterval(states.shape);
  states.Add(keys, interval);
  EXPECT_EQ(states.Search(keys), interval);
  EXPECT_LE(states.probes, kMaxCheckpointMisses + 38);
  states.Add(keys, 1999);
  EXPECT_EQ(states.Search(keys), 1999);
  EXPECT_EQ(states.probes, 1 + 38);
  EXPECT_EQ(states.Search(keys, {{CacheGroup::kState, 1998}}), 1999);
  EXPECT_EQ(states.probes, 1);

  CountedVolume window = {{.full_pages = 0, .window_pages = 1, .window_tokens = 4096}};
  EXPECT_EQ(window.Search(keys), 0);
  EXPECT_EQ(window.probes, 32 + 1);
  window.Add(keys, 300);
  EXPECT_EQ(window.Search(keys), 300);
  EXPECT_LE(window.probes, 32 + 6 + 64 + 1);
}

TEST(CheckpointSearchTest, OnASlowVolumeItStopsAndTrustsWhatItHasFound) {
  const std::vector<BlockKey> keys = Chain("a", 100);
  CountedVolume volume = {.shape = {.window_pages = 10, .window_tokens = 1024}, .late_after = 5};
  EXPECT_EQ(volume.Search(keys), 0);
  EXPECT_EQ(volume.probes, 5);
  volume.Add(keys, 100);
  EXPECT_EQ(volume.Search(keys), 100);
  EXPECT_EQ(volume.probes, 5);
}

TEST(CheckpointSearchTest, AFaultOfTheVolumeIsReported) {
  const auto fails = [](const BlockKey&) -> StatusOr<bool> { return Unavailable("broken"); };
  const auto never = [] { return false; };
  EXPECT_FALSE(SearchCheckpoint({.shape = kMixedShape}, Chain("a", 9), {}, fails, never).ok());
}

class SharedCheckpointsTest : public SharedTierTest,
                              public testing::WithParamInterface<CacheShape> {
 protected:
  CacheOptions WithShape() const {
    CacheOptions options = Options();
    options.shape = shape_;
    return options;
  }

  // Ends a request that stored `pages`, and waits until the volume has its last checkpoint.
  void EndRequest(const std::vector<BlockKey>& pages, const std::vector<int>& points) {
    CacheRig writer(WithShape());
    writer.Store(pages);
    writer.cache().Touch({.keys = keys_, .checkpoints = points});
    const std::vector<BlockKey> last = CheckpointKeys(shape_, keys_, points.back());
    WaitUntil([&] {
      return std::ranges::all_of(
          last, [&](const BlockKey& key) { return std::filesystem::exists(PathOf(key)); });
    });
    writer.cache().FinishSaving(absl::Minutes(1));
  }

  const CacheShape shape_ = GetParam();
  const std::vector<BlockKey> longer_ = Chain("a", 20);
};

TEST_P(SharedCheckpointsTest, AnotherNodeResumesFromTheLatestWholeCheckpoint) {
  EndRequest(PageKeys(shape_, keys_, {5, 12}), {5, 12});
  CacheRig reader(WithShape());
  const StoredPrefix prefix = reader.LookupPrefix(longer_);
  EXPECT_EQ(PointOf(shape_, prefix, 20), 12);
  EXPECT_EQ(prefix.checkpoints.rbegin()->second, Tier::kShared);
  EXPECT_EQ(PointOf(shape_, reader.LookupPrefix(First(keys_, 11)), 11), 5);

  std::filesystem::remove(PathOf(CheckpointKeys(shape_, keys_, 12)[2]));
  EXPECT_EQ(PointOf(shape_, reader.LookupPrefix(longer_), 20), 5);
  const std::vector<BlockKey> pages = PageKeys(shape_, First(keys_, 5), {5});
  EXPECT_EQ(reader.Load(pages, kOnVolume), std::ssize(pages));
}

TEST_P(SharedCheckpointsTest, ACheckpointThatNobodyHoldsDoesNotCutTheChain) {
  EndRequest(PageKeys(shape_, keys_, {12}), {5, 12});
  CacheRig reader(WithShape());
  EXPECT_EQ(PointOf(shape_, reader.LookupPrefix(longer_), 20), 12);
}

TEST_P(SharedCheckpointsTest, APeerGivesOnlyTheCheckpointThatItNames) {
  CacheRig reader(WithShape());
  const PeerPrefix peer = {"http://peer.invalid", 9};
  const StoredPrefix prefix = reader.LookupPrefix(longer_, peer);
  EXPECT_EQ(PointOf(shape_, prefix, 20), 9);
  EXPECT_EQ(prefix.checkpoints.size(), CheckpointAt(shape_, 9).size());
  EXPECT_EQ(prefix.checkpoints.begin()->second, Tier::kPeer);
  EXPECT_TRUE(reader.LookupPrefix(First(keys_, 8), peer).checkpoints.empty());
}

INSTANTIATE_TEST_SUITE_P(Shapes, SharedCheckpointsTest,
                         testing::Values(kRecurrentShape, kMixedShape, kWindowShape));

TEST_F(SharedTierTest, AModelWithOnlyAWindowWritesEveryBlock) {
  CacheOptions options = Options();
  options.shape = kWindowShape;
  CacheRig rig(options);
  rig.Store(PageKeys(kWindowShape, keys_, {4, 8, 12}));
  rig.cache().Touch({.keys = keys_, .checkpoints = {12}});
  WaitUntil([&] { return Files() == 12; });
  CacheRig reader(options);
  for (const int blocks : {2, 7, 12}) {
    EXPECT_EQ(PointOf(kWindowShape, reader.LookupPrefix(First(keys_, blocks)), blocks), blocks);
  }
}

}  // namespace
}  // namespace rekindle
