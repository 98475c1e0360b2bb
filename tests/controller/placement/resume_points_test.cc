// Placement for models that have a window or a recurrent state.
#include <gtest/gtest.h>

#include "controller/placement/placer.h"

namespace rekindle {
namespace {

constexpr CacheShape kRecurrent = {.state_pages = 20};
constexpr CacheShape kWindowed = {.window_pages = 4, .window_tokens = 129};
constexpr CacheShape kOnlyWindow = {.full_pages = 0, .window_pages = 1, .window_tokens = 129};

// The fixture has three agents with one engine each, and a prompt of ten blocks and ten tokens. A
// page is a megabyte, and a token takes a millisecond.
class PlacingByResumePoint : public testing::Test {
 protected:
  PlacingByResumePoint() {
    ExtendBlockKeys("", "", std::vector<Token>(650, 1), keys_);
    load_.ready = true;
    load_.max_running = 100;
    load_.block_bytes = 1'000'000;
    load_.blocks = load_.free_blocks = 100;
    load_.step_time = {.fixed_s = 0.01, .token_s = 0.001};
    load_.host_link.bytes_per_s = 1e10;
  }

  void Start(const CacheShape& shape) {
    load_.shape = shape;
    for (int agent = 0; agent < 3; ++agent) Report(agent, {});
  }
  void Report(int agent, std::vector<BlockChange> changes) {
    placer_.Apply(agent, {EngineReport{0, load_}, std::move(changes), {}}, now_);
  }
  void Hold(int agent, Tier tier, int blocks, const std::vector<int>& points) {
    std::vector<BlockChange> changes;
    for (const ChainPage& page : ChainPages(load_.shape, std::span(keys_).first(blocks), points)) {
      changes.push_back({page.key, tier, true});
    }
    Report(agent, changes);
  }
  void Connect(int agent, Tier tier) {
    PerTier<Link> links;
    links[tier].usable = true;
    placer_.Apply(agent, {{}, {}, links}, now_);
  }
  Placement Place(const std::vector<EngineAddress>& avoid = {}, int tokens = 650) {
    Placement placement = placer_.Place(keys_, {tokens, 10, {}}, now_, avoid).value();
    placer_.Unreserve(placement);
    return placement;
  }
  static std::array<int, 5> Held(const Placement& placement) {
    return placement.scored_engines[0].held_blocks.values;
  }

  const absl::Time now_ = absl::UnixEpoch();
  std::vector<BlockKey> keys_;
  EngineLoad load_;
  LeastCostPolicy policy_;
  Placer placer_{policy_};
};

TEST_F(PlacingByResumePoint, KvBeyondTheLastSnapshotEarnsNothing) {
  Start(kRecurrent);
  Hold(0, Tier::kDevice, 10, {3});
  Hold(1, Tier::kHost, 7, {7});
  const Placement placement = Place();
  EXPECT_EQ(placement.address.agent, 1);
  EXPECT_EQ(Held(placement), (std::array{0, 7, 0, 0, 0}));
  EXPECT_DOUBLE_EQ(placement.cost.compute_s, 0.202);
  EXPECT_DOUBLE_EQ(placement.cost.transfer_s, 0.0027);

  Report(1, {{PageKey(kRecurrent, {CacheGroup::kState, 6}, keys_[6], 11), Tier::kHost, false}});
  EXPECT_EQ(Place().address.agent, 0);
  EXPECT_EQ(Held(Place()), (std::array{3, 0, 0, 0, 0}));
}

TEST_F(PlacingByResumePoint, APromptCannotResumeAtItsVeryEnd) {
  Start(kRecurrent);
  Hold(0, Tier::kDevice, 10, {4, 10});
  EXPECT_EQ(Held(Place({}, 641))[0], 10);
  EXPECT_EQ(Held(Place({}, 640))[0], 4);
}

TEST_F(PlacingByResumePoint, APeerGivesOnlyWhatTheNodeLacks) {
  Start(kRecurrent);
  Connect(0, Tier::kPeer);
  Hold(0, Tier::kDevice, 10, {});
  Hold(1, Tier::kHost, 10, {5});
  Hold(2, Tier::kHost, 8, {8});
  const Placement placement = Place({{1, 0}, {2, 0}});
  ASSERT_TRUE(placement.peer);
  EXPECT_EQ(std::pair(placement.peer->agent, placement.peer->blocks), std::pair(2, 8));
  EXPECT_EQ(Held(placement), (std::array{8, 0, 0, 0, 0}));
  EXPECT_DOUBLE_EQ(placement.cost.transfer_s, 0.020);
}

TEST_F(PlacingByResumePoint, AReservationQueuesItsCheckpointOnTheLink) {
  Start(kRecurrent);
  Hold(0, Tier::kNvme, 10, {10});
  ASSERT_TRUE(placer_.Place(keys_, {650, 10, {}}, now_));
  EXPECT_DOUBLE_EQ(Place({{1, 0}, {2, 0}}).cost.transfer_s, 2 * 0.030);
}

TEST_F(PlacingByResumePoint, TheSharedVolumeIsNotCreditedWithADevicesWindow) {
  Start(kWindowed);
  for (const int agent : {0, 1}) Connect(agent, Tier::kShared);
  Hold(1, Tier::kHost, 10, {6});
  Hold(1, Tier::kDevice, 10, {6, 10});
  const Placement placement = Place({{1, 0}, {2, 0}});
  EXPECT_EQ(Held(placement), (std::array{0, 0, 0, 6, 0}));
  EXPECT_DOUBLE_EQ(placement.cost.transfer_s, 0.014);
  EXPECT_EQ(Held(Place()), (std::array{10, 0, 0, 0, 0}));
}

TEST_F(PlacingByResumePoint, AWindowAloneNeedsNothingBeforeIt) {
  load_.blocks = load_.free_blocks = 4;
  Start(kOnlyWindow);
  Hold(2, Tier::kNvme, 9, {9});
  // An engine whose pool holds the whole prompt is not the only one that the request fits.
  load_.blocks = load_.free_blocks = 100;
  Report(0, {});
  const Placement placement = Place();
  EXPECT_EQ(placement.address.agent, 2);
  EXPECT_EQ(Held(placement), (std::array{0, 0, 9, 0, 0}));
  EXPECT_DOUBLE_EQ(placement.cost.transfer_s, 0.002);
}

TEST_F(PlacingByResumePoint, EnginesMayCutSnapshotsIntoDifferentNumbersOfPages) {
  Start({.state_pages = 39});
  load_.shape = kRecurrent;
  Hold(2, Tier::kDevice, 10, {10});
  EXPECT_EQ(Held(Place())[0], 10);
}

}  // namespace
}  // namespace rekindle
