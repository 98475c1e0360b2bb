#include <gtest/gtest.h>

#include <deque>

#include "controller/placement/placer.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

EngineLoad Idle() {
  EngineLoad load;
  load.ready = true;
  load.max_running = 100;
  load.block_bytes = 1'000'000;
  load.blocks = load.free_blocks = 100;
  load.step_time = {.fixed_s = 0.01, .token_s = 0.001};
  load.expected_output_tokens = 10;
  return load;
}

AgentReport Of(int engine, const EngineLoad& load, std::vector<BlockChange> changes = {}) {
  return {EngineReport{engine, load}, std::move(changes), {}};
}

// The fixture has two agents with two engines each, and a prompt of a little over ten blocks.
class Placing : public testing::Test {
 protected:
  Placing() {
    ExtendBlockKeys("", "", std::vector<Token>(650, 1), keys_);
    for (int i = 0; i < 4; ++i) placer_.Apply(i / 2, Of(i % 2, Idle()), now_);
  }

  std::vector<BlockChange> Changes(Tier tier, int begin, int end, bool held = true) const {
    std::vector<BlockChange> changes;
    for (int i = begin; i < end; ++i) changes.push_back({keys_[i], tier, held});
    return changes;
  }
  Placement Hold() { return placer_.Place(keys_, {650, max_output_tokens_, {}}, now_).value(); }
  Placement PlaceAndUnreserve() {
    Placement placement = Hold();
    placer_.Unreserve(placement);
    return placement;
  }
  // Returns the chosen engine as 10 * agent + engine.
  int Place() {
    const Placement placement = PlaceAndUnreserve();
    return 10 * placement.address.agent + placement.address.engine;
  }

  // A rate of 0 means that the agent lacks the link. A block is a megabyte.
  void Connect(int agent, double shared_rate, double peer_rate, double nvme_rate = 1e9) {
    PerTier<Link> links;
    links[Tier::kNvme].bytes_per_s = nvme_rate;
    if (shared_rate > 0) links[Tier::kShared] = {shared_rate, 0, true};
    if (peer_rate > 0) links[Tier::kPeer] = {peer_rate, 0, true};
    placer_.Apply(agent, {{}, {}, links}, now_);
  }
  void Drain(int agent) {
    for (int i = 0; i < 2; ++i) placer_.Apply(agent, Of(i, EngineLoad()), now_);
  }

  absl::Time now_ = absl::UnixEpoch();
  std::vector<BlockKey> keys_;
  int max_output_tokens_ = 10;
  LeastCostPolicy policy_;
  Placer placer_{policy_};
};

TEST_F(Placing, GoesToTheNearestCopyAndForgetsOneThatIsEvicted) {
  placer_.Apply(1, {{}, Changes(Tier::kHost, 0, 10), {}}, now_);
  EXPECT_EQ(Place() / 10, 1);
  placer_.Apply(0, Of(1, Idle(), Changes(Tier::kDevice, 0, 10)), now_);
  EXPECT_EQ(Place(), 1);
  placer_.Apply(0, Of(1, Idle(), Changes(Tier::kDevice, 4, 5, false)), now_);
  EXPECT_EQ(Place() / 10, 1);
}

TEST_F(Placing, APrefixMaySpanTiers) {
  placer_.Apply(1, Of(1, Idle(), Changes(Tier::kDevice, 3, 10)), now_);
  EXPECT_DOUBLE_EQ(PlaceAndUnreserve().cost.compute_s, 0.65);
  placer_.Apply(1, {{}, Changes(Tier::kNvme, 0, 3), {}}, now_);
  EXPECT_DOUBLE_EQ(Hold().cost.compute_s, 0.01);
}

TEST_F(Placing, LeavesAWarmEngineOnceWaitingCostsMoreThanComputing) {
  EngineLoad load = Idle();
  load.backlog_s = 0.6;
  placer_.Apply(1, Of(1, load, Changes(Tier::kDevice, 0, 10)), now_);
  EXPECT_EQ(Place(), 11);
  load.backlog_s = 0.7;
  placer_.Apply(1, Of(1, load), now_);
  EXPECT_NE(Place(), 11);
}

TEST_F(Placing, ABurstSpreadsBeforeAnyReportAndThenLeavesNoTrace) {
  std::vector<Placement> burst;
  std::map<EngineAddress, int> counts;
  for (int i = 0; i < 12; ++i) ++counts[burst.emplace_back(Hold()).address];
  for (const auto& [address, count] : counts) EXPECT_EQ(count, 3);
  for (const Placement& placement : burst) placer_.Unreserve(placement);
  EXPECT_DOUBLE_EQ(Hold().cost.total_s(), 0.65);
}

TEST_F(Placing, AvoidsEnginesThatWouldRefuse) {
  std::array loads = {Idle(), Idle(), Idle(), Idle()};
  loads[0].ready = false;
  loads[1].queue_full = true;
  loads[2].blocks = 10;
  loads[3].backlog_s = 100;
  for (int i = 0; i < 4; ++i) placer_.Apply(i / 2, Of(i % 2, loads[i]), now_);
  EXPECT_EQ(Place(), 11);
  EXPECT_EQ(placer_.ready_engines(), 3);
}

TEST_F(Placing, AnIdleEnginesUtilisationFades) {
  EngineLoad load = Idle();
  load.utilisation = 0.9;
  placer_.Apply(1, Of(0, load, Changes(Tier::kDevice, 0, 2)), now_);
  EXPECT_NE(Place(), 10);
  now_ += absl::Minutes(5);
  EXPECT_EQ(Place(), 10);
}

TEST_F(Placing, CountsTheSharedVolumeIfHolderAndReaderBothHaveIt) {
  placer_.Apply(0, {{}, Changes(Tier::kNvme, 0, 10), {}}, now_);
  placer_.Apply(1, {{}, Changes(Tier::kHost, 0, 3), {}}, now_);
  Drain(0);
  for (const int only : {0, 1}) {
    Connect(only, 1e8, 0);
    Connect(1 - only, 0, 0);
    EXPECT_EQ(PlaceAndUnreserve().scored_engines[0].held_blocks[Tier::kShared], 0);
  }
  Connect(0, 1e8, 0);
  const Placement placement = PlaceAndUnreserve();
  EXPECT_EQ(placement.scored_engines[0].held_blocks.values, (std::array{0, 3, 0, 7, 0}));
  EXPECT_DOUBLE_EQ(placement.cost.transfer_s, 0.07);
  EXPECT_FALSE(placement.peer);
}

TEST_F(Placing, PullsWhatADrainingPeerHasBelowItsDevices) {
  placer_.Apply(0, Of(0, Idle(), Changes(Tier::kDevice, 0, 10)), now_);
  placer_.Apply(0, {{}, Changes(Tier::kHost, 0, 8), {}}, now_);
  Drain(0);
  EXPECT_FALSE(PlaceAndUnreserve().peer);
  Connect(1, 0, 1e8);
  const Placement placement = PlaceAndUnreserve();
  EXPECT_EQ(placement.peer.value().agent, 0);
  EXPECT_EQ(placement.peer.value().blocks, 8);
  EXPECT_DOUBLE_EQ(placement.cost.transfer_s, 0.08);
  EXPECT_DOUBLE_EQ(placement.cost.compute_s, 0.138);
}

TEST_F(Placing, TakesTheSoonerOfPeerAndVolumeAndKnowsThePeersDisk) {
  placer_.Apply(0, {{}, Changes(Tier::kNvme, 0, 10), {}}, now_);
  Drain(0);
  Connect(0, 1e8, 0);
  Connect(1, 1e8, 2e8);
  EXPECT_TRUE(PlaceAndUnreserve().peer);
  Connect(0, 1e8, 0, /*nvme_rate=*/5e7);
  EXPECT_FALSE(PlaceAndUnreserve().peer);
  Connect(1, 0, 2e8);
  EXPECT_DOUBLE_EQ(PlaceAndUnreserve().cost.transfer_s, 0.2);

  placer_.Apply(2, {{}, Changes(Tier::kHost, 0, 10), {}}, now_);
  EXPECT_EQ(PlaceAndUnreserve().peer.value().agent, 2);
}

TEST_F(Placing, ASessionStaysWarmButAHotPrefixIsCopied) {
  placer_.Apply(0, Of(1, Idle(), Changes(Tier::kDevice, 0, 10)), now_);
  placer_.Apply(0, {{}, Changes(Tier::kHost, 0, 10), {}}, now_);
  Connect(1, 0, 1e8);
  for (int turn = 0; turn < 20; ++turn) EXPECT_EQ(Place(), 1);
  int copies = 0;
  for (int i = 0; i < 40; ++i) copies += Hold().peer ? 1 : 0;
  EXPECT_GT(copies, 2);
  EXPECT_LT(copies, 20);
}

TEST_F(Placing, AForgottenAgentGetsNoCreditAndItsPlacementsMayBeSettled) {
  for (const int agent : {0, 1}) Connect(agent, 1e9, 1e9);
  placer_.Apply(0, Of(0, Idle(), Changes(Tier::kDevice, 0, 10)), now_);
  placer_.Apply(0, {{}, Changes(Tier::kHost, 0, 10), {}}, now_);
  const Placement before = Hold();
  placer_.Forget(0);
  placer_.Unreserve(before);
  EXPECT_EQ(placer_.ready_engines(), 2);
  placer_.Apply(0, Of(0, Idle()), now_);
  Connect(0, 1e9, 1e9);
  for (const ScoredEngine& scored : Hold().scored_engines)
    EXPECT_DOUBLE_EQ(scored.cost.total_s(), 0.65);
}

TEST_F(Placing, ThousandsOfCancelledRequestsLeaveNoLoad) {
  placer_.Apply(0, {{}, Changes(Tier::kNvme, 0, 5), {}}, now_);
  Connect(1, 0, 1e8);
  const auto costs = [this] {
    std::map<EngineAddress, double> by_engine;
    for (const ScoredEngine& scored : PlaceAndUnreserve().scored_engines)
      by_engine[scored.address] = scored.cost.total_s();
    return by_engine;
  };
  const auto idle = costs();
  std::vector<Placement> held(2000);
  for (Placement& placement : held) placement = Hold();
  EXPECT_NE(costs(), idle);
  for (const Placement& placement : held) placer_.Unreserve(placement);
  EXPECT_EQ(costs(), idle);
}

TEST_F(Placing, OffersAreTheChosenEngineAndThenTheCheapest) {
  for (int i = 0; i < 40; ++i) {
    EngineLoad load = Idle();
    load.backlog_s = i * 7 % 40;
    load.queue_full = i == 0;
    placer_.Apply(i / 2, Of(i % 2, load), now_);
  }
  const Placement placement = Hold();
  std::vector<double> waits;
  for (const ScoredEngine& scored : placement.scored_engines) waits.push_back(scored.cost.wait_s);
  EXPECT_EQ(waits, (std::vector<double>{1, 0, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}));
  EXPECT_EQ(placement.scored_engines[0].address, placement.address);
}

TEST_F(Placing, PredictsTheFirstTokenFromTheStepsThatItTakes) {
  Drain(0);
  Drain(1);
  EngineLoad load = Idle();
  load.running = 3;
  load.decode_step_s = 0.02;
  load.prefill_budget_s = 0.1;
  const auto predicted = [&](double backlog_s, absl::Duration age = {}) {
    load.backlog_s = load.longest_prefill_s = backlog_s;
    placer_.Apply(0, Of(0, load), now_ - age);
    return PlaceAndUnreserve().predicted_ttft_s;
  };
  EXPECT_DOUBLE_EQ(predicted(0), 0.65 + 7 * 0.02);
  EXPECT_DOUBLE_EQ(predicted(0.3), 0.95 + 10 * 0.02);
  EXPECT_NEAR(predicted(0.3, absl::Milliseconds(240)), 0.75 + 8 * 0.02, 1e-9);
  // The request overtakes a longer prompt, but not the steps that are already on the device.
  EXPECT_DOUBLE_EQ(predicted(5), predicted(0));
  load.queued_steps = 2;
  EXPECT_DOUBLE_EQ(predicted(5), 0.65 + 9 * 0.02 + 0.15);
  load.running = load.max_running;  // One of 100 answers of 10 tokens must end first.
  EXPECT_DOUBLE_EQ(predicted(0), 0.65 + 9.1 * 0.02);
}

// One engine reports slower rates than the others. Requests come one at a time, so only a trial
// would send it one.
class OneLooksSlow : public Placing {
 protected:
  void Report(int i) { placer_.Apply(i / 2, Of(i % 2, loads_[i]), now_); }
  void Slow(int i, double factor) {
    loads_[i].step_time.token_s *= factor;
    Report(i);
  }
  // Places `requests` requests, and returns how many go to the engine that looks slow. With
  // `run_steps`, each changes its engine's step times a little.
  int Serve(int requests, bool run_steps = true) {
    int count = 0;
    for (int request = 0; request < requests; ++request) {
      const EngineAddress address = PlaceAndUnreserve().address;
      const int i = 2 * address.agent + address.engine;
      count += i == kSuspect ? 1 : 0;
      ++loads_[i].accepted;
      if (run_steps || i != kSuspect) loads_[i].step_time.fixed_s += 1e-9;
      Report(i);
    }
    return count;
  }
  void ExpectOneTrial() {
    Report(kSuspect);
    EXPECT_EQ(Serve(399), 0);
    EXPECT_EQ(Serve(200), 1);
  }

  static constexpr int kSuspect = 3;
  std::array<EngineLoad, 4> loads_ = {Idle(), Idle(), Idle(), Idle()};
};

TEST_F(OneLooksSlow, ItIsTriedAgainButGetsNoMoreWhileItIsSlow) {
  Slow(kSuspect, 50);
  ExpectOneTrial();
  EXPECT_NEAR(Serve(4200), 9, 1);
}

TEST_F(OneLooksSlow, SoIsOneWhoseLinkLooksSlow) {
  for (const int agent : {0, 1}) placer_.Apply(agent, {{}, Changes(Tier::kHost, 0, 10), {}}, now_);
  loads_[kSuspect].host_link.bytes_per_s /= 50;
  ExpectOneTrial();
}

TEST_F(OneLooksSlow, SoIsOneThatRemembersLongAnswers) {
  for (int i = 0; i < 4; ++i) {
    loads_[i].block_bytes *= 1000;
    loads_[i].free_blocks = 0;
    loads_[i].cached_fraction = 0.5;
    Report(i);
  }
  max_output_tokens_ = 2000;
  loads_[kSuspect].expected_output_tokens = 2000;
  ExpectOneTrial();
}

TEST_F(OneLooksSlow, ItIsComparedWithTheCheapestRival) {
  Slow(0, 10);
  loads_[0].running = 1;
  Slow(kSuspect, 50);
  int count = 0;
  for (int i = 0; i < 600; ++i) {
    Report(0);
    count += Serve(1);
  }
  EXPECT_EQ(count, 1);
}

TEST_F(OneLooksSlow, AQuickOneThatWasIdleKeepsItsOwnRates) {
  placer_.Apply(0, Of(0, Idle(), Changes(Tier::kDevice, 0, 10)), now_);
  Slow(kSuspect, 0.5);
  Serve(1000);
  EXPECT_EQ(loads_[0].accepted, 1000);  // No trial takes a session from its cache.
  keys_.clear();
  for (int i = 0; i < 20; ++i) EXPECT_DOUBLE_EQ(PlaceAndUnreserve().cost.compute_s, 0.325);
}

TEST_F(OneLooksSlow, ARequestThatRunsNoStepIsNoTrial) {
  Slow(kSuspect, 50);
  EXPECT_GT(Serve(600, /*run_steps=*/false), 1);
  EXPECT_EQ(Serve(200), 1);
}

TEST_F(OneLooksSlow, ABurstDoesNotFollowTheTrial) {
  Slow(kSuspect, 50);
  EXPECT_EQ(Serve(399), 0);
  int count = 0;
  for (int i = 0; i < 24; ++i) count += Hold().address == EngineAddress{1, 1} ? 1 : 0;
  EXPECT_EQ(count, 1);
}

// Eight controllers have the same reports of 16 engines, and none hears of the others' choices.
class ManyControllers : public testing::Test {
 protected:
  ManyControllers() {
    while (placers_.size() < 8) placers_.emplace_back(policy_);
    for (int engine = 0; engine < 16; ++engine) Report(engine, Idle());
  }

  void Report(int engine, const EngineLoad& load) {
    for (Placer& placer : placers_) placer.Apply(0, Of(engine, load), now_);
  }
  Placement Place(Placer& placer) {
    now_ += absl::Microseconds(1);
    return placer.Place({}, {50, 10, {}}, now_).value();
  }
  int MostOnOneEngine(int requests_each) {
    std::array<int, 16> counts{};
    for (Placer& placer : placers_) {
      for (int i = 0; i < requests_each; ++i) ++counts[Place(placer).address.engine];
    }
    return std::ranges::max(counts);
  }

  absl::Time now_ = absl::UnixEpoch();
  LeastCostPolicy policy_;
  std::deque<Placer> placers_;
};

TEST_F(ManyControllers, DoNotAgreeAmongEqualEngines) { EXPECT_LE(MostOnOneEngine(1), 3); }

TEST_F(ManyControllers, ShareTheRoomOnTheOneIdleEngine) {
  EngineLoad load = Idle();
  for (int round = 0; round < 20; ++round) {
    for (Placer& placer : placers_) placer.Unreserve(Place(placer));
    load.accepted += 8;
    Report(0, load);
  }
  // Each request adds 0.11 s, so engine 0 stays the cheapest for seven requests. A controller that
  // ignored the other controllers would send it that many.
  load.backlog_s = 0.7;
  for (int engine = 1; engine < 16; ++engine) Report(engine, load);
  EXPECT_EQ(MostOnOneEngine(8), 8);
}

}  // namespace
}  // namespace rekindle
