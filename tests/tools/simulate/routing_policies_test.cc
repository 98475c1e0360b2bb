// Tests each baseline's rule on either side of the point where its choice changes.
#include "tools/simulate/routing_policies.h"

#include <gtest/gtest.h>

#include "tests/support/status_matchers.h"
#include "tests/support/streams.h"

namespace rekindle {
namespace {

// A policy chooses between two engines on two nodes, for prompts of 100 blocks.
class Baselines : public testing::Test {
 protected:
  void Use(const std::string& policy, int state_blocks = 0) {
    deployment_.policy = policy;
    deployment_.hardware = Must(LoadHardware("h100"));
    deployment_.hardware.state_bytes = state_blocks * deployment_.hardware.page_bytes();
    context_.emplace(deployment_, 1);
    policy_ = Must(NewRoutingPolicy(*context_, shared_));
    for (int i = 0; i < 2; ++i) {
      engines_[i].address = {i, 0};
      engines_[i].reported = engines_[i].load = &loads_[i];
      loads_[i].blocks = 1000;
      loads_[i].step_time.token_s = 1e-4;
      engines_[i].demand.tokens = 100 * kBlockTokens;
    }
  }

  static std::vector<BlockKey> Keys(uint32_t prompt) {
    std::vector<BlockKey> keys;
    ExtendBlockKeys("", "", RandomTokens(100 * kBlockTokens, prompt, 1000), keys);
    return keys;
  }
  size_t Choose(uint32_t prompt = 0) { return policy_->Choose(Keys(prompt), engines_, 0); }
  // Leaves a request in flight on `engine`, with nothing cached.
  uint64_t Force(int engine, uint32_t prompt) {
    Candidate only = engines_[engine];
    only.demand.held_blocks = {};
    policy_->Choose(Keys(prompt), {&only, 1}, 0);
    policy_->OnPlaced(++requests_);
    return requests_;
  }
  int& Held(int engine, Tier tier) { return engines_[engine].demand.held_blocks[tier]; }

  SimulatedDeployment deployment_;
  std::optional<SimulationContext> context_;
  SimulatedVolume shared_;
  std::unique_ptr<RoutingPolicy> policy_;
  std::array<EngineLoad, 2> loads_;
  std::array<Candidate, 2> engines_;
  uint64_t requests_ = 0;
};

TEST_F(Baselines, Dynamo) {
  Use("dynamo");
  Held(0, Tier::kDevice) = 39;
  Held(1, Tier::kHost) = 40;
  Held(1, Tier::kNvme) = 40;
  EXPECT_EQ(Choose(), 1);
  Held(0, Tier::kDevice) = 41;
  EXPECT_EQ(Choose(), 0);

  // The same prompt in flight adds 100 blocks of prefill and no active block.
  const uint64_t request = Force(0, 0);
  EXPECT_EQ(Choose(), 1);
  policy_->OnFirstToken(request);
  EXPECT_EQ(Choose(), 0);
  EXPECT_EQ(Choose(1), 1);
  policy_->OnEnd(request);
  EXPECT_EQ(Choose(1), 0);

  Held(0, Tier::kDevice) = 30;
  EXPECT_EQ(Choose(), 1);
  for (const BlockKey& key : Keys(0)) shared_.ShardOf(key)[key] = {};
  EXPECT_EQ(Choose(), 0);
}

TEST_F(Baselines, DynamoCreditsTheSharedVolumeOnlyUpToASnapshot) {
  Use("dynamo", 2);
  Held(0, Tier::kDevice) = 30;
  Held(1, Tier::kHost) = 44;
  const std::vector<BlockKey> keys = Keys(0);
  const auto share = [&](int point) {
    for (const ChainPage& page : ChainPages(context_->shape, keys, std::array{point})) {
      shared_.ShardOf(page.key)[page.key] = {};
    }
  };
  share(20);
  EXPECT_EQ(Choose(), 1);
  share(90);
  EXPECT_EQ(Choose(), 0);
}

TEST_F(Baselines, LlmD) {
  Use("llm-d");
  loads_[0].waiting = 1;
  Held(0, Tier::kHost) = 84;
  EXPECT_EQ(Choose(), 0);  // The prefix scores 3 x 0.672, just over the shorter queue's 2.
  loads_[0].pinned_blocks = 10;
  EXPECT_EQ(Choose(), 1);
}

TEST_F(Baselines, LlmDSticky) {
  Use("llm-d-sticky");
  Force(0, 1);
  Held(0, Tier::kDevice) = 79;
  EXPECT_EQ(Choose(), 1);
  Held(0, Tier::kDevice) = 80;
  for (int i = 0; i < 10; ++i) Force(0, 1);
  EXPECT_EQ(Choose(), 0);
  for (int i = 0; i < 5; ++i) Force(0, 1);  // These add up to over 2 s of prefill.
  EXPECT_EQ(Choose(), 1);
}

TEST_F(Baselines, Sglang) {
  Use("sglang");
  for (int i = 0; i < 64; ++i) Force(0, 0);
  EXPECT_EQ(Choose(0), 0);
  EXPECT_EQ(Choose(1), 1);
  Force(0, 0);
  EXPECT_EQ(Choose(0), 1);
}

TEST_F(Baselines, SglangToleratesHalfAsManyAgain) {
  Use("sglang");
  for (int i = 0; i < 140; ++i) Force(1, 1);
  for (int i = 0; i < 210; ++i) Force(0, 0);
  EXPECT_EQ(Choose(0), 0);
  Force(0, 0);
  EXPECT_EQ(Choose(0), 1);
}

TEST_F(Baselines, SglangIgnoresAMatchOfThreeTenths) {
  for (const int shared : {30, 31}) {
    Use("sglang");
    Force(0, 0);
    std::vector<BlockKey> keys = Keys(1);
    std::copy_n(Keys(0).begin(), shared, keys.begin());
    EXPECT_EQ(policy_->Choose(keys, engines_, 0), shared == 30 ? 1 : 0);
  }
}

TEST_F(Baselines, Mooncake) {
  Use("mooncake");
  const auto hold = [this](int engine, int blocks) {
    Held(engine, Tier::kDevice) = blocks;
    engines_[engine].cost.compute_s = (100 - blocks) * kBlockTokens * 1e-4;
  };
  hold(0, 90);
  hold(1, 0);
  EXPECT_EQ(Choose(), 0);
  EXPECT_FALSE(policy_->OnPlaced(1));
  loads_[0].backlog_s = 0.04;  // 90 blocks cross the network in 30 ms.
  EXPECT_EQ(Choose(), 1);
  EXPECT_EQ(policy_->OnPlaced(2).value().blocks, 90);
  // Engine 1 now holds too much for the policy to fetch the rest, which takes 64 ms to compute.
  hold(1, 80);
  EXPECT_EQ(Choose(), 0);
  engines_[0].cost.compute_s += 0.03;  // With a busy disk, it computes part of what it holds.
  EXPECT_EQ(Choose(), 1);

  // A checkpoint of 200 pages takes another 67 ms to cross the network.
  hold(0, 90);
  hold(1, 0);
  engines_[0].demand.checkpoint_pages[Tier::kDevice] = 200;
  EXPECT_EQ(Choose(), 0);
  engines_[0].demand.checkpoint_pages = {};

  deployment_.hardware.host_cache = deployment_.hardware.nvme_cache = 0;
  EXPECT_EQ(Choose(), 0);
}

TEST_F(Baselines, TiesGoAtRandomAndUnknownSettingsAreNamed) {
  Use("llm-d");
  size_t second = 0;
  for (int i = 0; i < 100; ++i) second += Choose();
  EXPECT_NEAR(second, 50, 20);
  deployment_.policy_settings["prefix"] = 6;
  EXPECT_TRUE(FailsWith(CheckPolicySettings(deployment_, PolicyNames()), "prefix-weight"));
  deployment_.policy_settings = {{"prefix-weight", 6}};
  EXPECT_TRUE(IsOk(CheckPolicySettings(deployment_, PolicyNames())));
  EXPECT_TRUE(FailsWith(CheckPolicySettings(deployment_, {{"rekindle"}}), "they have none"));
}

}  // namespace
}  // namespace rekindle
