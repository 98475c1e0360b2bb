#include "controller/operator/autoscaler.h"

#include <gtest/gtest.h>

namespace rekindle {
namespace {

constexpr absl::Duration kItl = absl::Milliseconds(50);
constexpr int kDelaySeconds = 60;

EngineLoad Engine() {
  EngineLoad engine;
  engine.ready = true;
  engine.max_running = 100;
  engine.blocks = 1000;
  engine.target_ttft_s = 2;
  engine.step_time.fixed_s = engine.decode_step_s = 0.01;
  return engine;
}

PoolState Agents(int count, const EngineLoad& engine, int engines_each = 1) {
  PoolState state;
  AgentState agent;
  agent.engines.assign(engines_each, engine);
  state.agents.assign(count, agent);
  return state;
}

// Returns `count` agents, whose load together needs `need` agents.
PoolState Loaded(int count, double need) {
  EngineLoad engine = Engine();
  engine.backlog_s = need / count;
  return Agents(count, engine);
}

class AutoscalerTest : public testing::Test {
 protected:
  int Run(int seconds, const PoolState& state, int replicas) {
    int desired = -1;
    for (int i = 0; i < seconds; ++i) {
      now_ += absl::Seconds(1);
      desired = autoscaler_.Update({state, replicas, kItl, absl::Seconds(kDelaySeconds)}, now_);
    }
    return desired;
  }

  Autoscaler autoscaler_;
  absl::Time now_ = absl::UnixEpoch();
};

TEST(AgentsNeededTest, EachResourceCanDecide) {
  const auto need = [](auto change) {
    EngineLoad engine = Engine();
    change(engine);
    return AgentsNeeded(Agents(2, engine, /*engines_each=*/8), kItl);
  };
  EXPECT_DOUBLE_EQ(need([](EngineLoad&) {}), 0);
  EXPECT_NEAR(need([](EngineLoad& e) { e.utilisation = 1; }), 2.5, 1e-9);
  EXPECT_NEAR(need([](EngineLoad& e) { e.backlog_s = 3; }), 6, 1e-9);
  EXPECT_NEAR(need([](EngineLoad& e) { e.decode_step_s = 0.09; }), 4, 1e-9);
  EXPECT_NEAR(need([](EngineLoad& e) { e.running = 100, e.waiting = 60; }), 4, 1e-9);
  EXPECT_NEAR(need([](EngineLoad& e) { e.pinned_blocks = 900, e.expected_extra_blocks = 300; }), 3,
              1e-9);
}

TEST(AgentsNeededTest, ATargetThatNoNumberOfAgentsCanMeetAsksForNone) {
  EngineLoad engine = Engine();
  engine.step_time.fixed_s = 0.049;
  engine.decode_step_s = 0.2;
  EXPECT_EQ(AgentsNeeded(Agents(1, engine), kItl), 0);
}

TEST_F(AutoscalerTest, FollowsSustainedLoadButNotOneLongPrompt) {
  EXPECT_EQ(Run(20, Loaded(2, 1.2), 2), 2);
  EXPECT_EQ(Run(1, Loaded(2, 8), 2), 2);
  EXPECT_EQ(Run(10, Loaded(2, 1.2), 2), 2);
  EXPECT_EQ(Run(20, Loaded(2, 2.15), 2), 2);
  EXPECT_EQ(Run(10, Loaded(2, 3.5), 2), 4);
}

TEST_F(AutoscalerTest, AgentsThatAreStartingAskForNoMore) {
  EXPECT_EQ(Run(20, Loaded(4, 100), 4), 8);
  EXPECT_EQ(Run(600, Loaded(4, 1000), 8), 8);
  EXPECT_EQ(Run(20, Loaded(8, 11), 8), 16);
}

TEST_F(AutoscalerTest, FallsOnlyAfterTheDelayAndToZeroOnlyWhenIdle) {
  EXPECT_EQ(Run(20, Loaded(4, 4), 4), 4);
  EXPECT_EQ(Run(kDelaySeconds, Loaded(4, 0), 4), 4);
  EXPECT_EQ(Run(11, Loaded(4, 0), 4), 1);
  PoolState idle = Loaded(1, 0.5);
  idle.agents[0].idle = absl::Seconds(10);
  EXPECT_EQ(Run(kDelaySeconds, idle, 1), 1);
  EXPECT_EQ(Run(11, idle, 1), 0);
}

TEST_F(AutoscalerTest, ANewReplicaKeepsThePresentAgentsForTheDelay) {
  EXPECT_EQ(Run(kDelaySeconds, Loaded(5, 0), 5), 5);
  EXPECT_EQ(Run(2, Loaded(5, 0), 5), 1);
}

TEST_F(AutoscalerTest, WithoutReadyAgentsItHoldsOrWakes) {
  PoolState none;
  EXPECT_EQ(Run(1, none, 0), 0);
  none.held_requests = 500;
  EXPECT_EQ(Run(1, none, 0), 1);
  // Another controller has scaled the pool up, or its agents are unreachable.
  EXPECT_EQ(Run(10 * kDelaySeconds, PoolState(), 3), 3);
}

}  // namespace
}  // namespace rekindle
