#include "core/cost_model.h"

#include <gtest/gtest.h>

#include <random>

#include "core/step_time.h"

namespace rekindle {
namespace {

constexpr StepTimeModel kH100 = {6.55e-3, 2.02e-5, 4.83e-8, 9.4e-10};

StepWork RandomStep(std::mt19937& random, bool with_prefill) {
  StepWork work;
  for (int i = 1 + static_cast<int>(random() % 40); i > 0; --i) {
    work.Add(static_cast<int>(random() % 8000), 1);
  }
  if (with_prefill)
    work.Add(static_cast<int>(random() % 20000), 2 + static_cast<int>(random() % 2000));
  return work;
}

void Feed(StepTimeFit& fit, const StepTimeModel& truth, int steps, bool with_prefill) {
  std::mt19937 random(steps);
  std::uniform_real_distribution<double> noise(0.95, 1.05);
  for (int i = 0; i < steps; ++i) {
    const StepWork work = RandomStep(random, with_prefill && i % 2 == 0);
    fit.Observe(work, truth.Seconds(work) * noise(random));
  }
}

void ExpectPredicts(const StepTimeFit& fit, const StepTimeModel& truth) {
  std::mt19937 random(1);
  for (int i = 0; i < 20; ++i) {
    const StepWork work = RandomStep(random, i % 2 == 0);
    EXPECT_NEAR(fit.model().Seconds(work) / truth.Seconds(work), 1, 0.05);
  }
}

TEST(StepTimeFit, KeepsWhatItKnowsOfPrefillThroughALongDecode) {
  StepTimeFit fit;
  Feed(fit, kH100, 100, true);
  ExpectPredicts(fit, kH100);
  Feed(fit, kH100, 20000, false);
  ExpectPredicts(fit, kH100);
}

TEST(StepTimeFit, FollowsADeviceThatSlowsDown) {
  StepTimeFit fit;
  Feed(fit, kH100, 100, true);
  const StepTimeModel halved = {13.1e-3, 4.04e-5, 9.66e-8, 18.8e-10};
  Feed(fit, halved, 800, true);
  ExpectPredicts(fit, halved);
}

TEST(StepTimeFit, NoTermGoesNegative) {
  StepTimeFit fit;
  fit.Observe(StepWork().Add(0, 1), 0.02);
  fit.Observe(StepWork().Add(0, 32), 0.01);
  EXPECT_GT(fit.model().fixed_s, 0);
  EXPECT_EQ(fit.model().SliceSeconds(1000, 1000), 0);
}

EngineLoad IdleEngine() {
  EngineLoad engine;
  engine.max_running = 100;
  engine.block_bytes = 1'000'000;
  engine.blocks = engine.free_blocks = 100;
  engine.step_time = {.fixed_s = 0.01, .token_s = 0.001};
  engine.decode_step_s = 0.02;
  engine.expected_output_tokens = 100;
  engine.host_link.bytes_per_s = 1e10;
  return engine;
}

RequestDemand TenBlocksIn(Tier tier) {
  RequestDemand demand{.tokens = 700, .max_output_tokens = 50, .held_blocks = {}};
  demand.held_blocks[tier] = 10;
  return demand;
}

TEST(CostModel, APrefixCostsItsTransferBehindTheLinksQueue) {
  PerTier<Link> links;
  links[Tier::kNvme] = {.bytes_per_s = 1e9, .queued_bytes = 90'000'000};
  const auto cost = [&](Tier tier) { return EstimateCost(TenBlocksIn(tier), IdleEngine(), links); };
  EXPECT_DOUBLE_EQ(cost(Tier::kDevice).total_s(), 0.060);
  EXPECT_DOUBLE_EQ(cost(Tier::kHost).total_s(), 0.061);
  EXPECT_DOUBLE_EQ(cost(Tier::kNvme).total_s(), 0.160);
}

TEST(CostModel, ASlowDiskSharesThePrefixWithTheDeviceAndAJammedOneLosesIt) {
  PerTier<Link> links;
  const auto computed = [&](const Link& link) {
    links[Tier::kNvme] = link;
    return BlocksToRecompute(TenBlocksIn(Tier::kNvme), IdleEngine(), links);
  };
  // Of the one second allowed, the prompt's last 60 tokens leave 0.94 for loading.
  EXPECT_EQ(computed({1.07e7, 0}), 0);
  EXPECT_EQ(computed({1e7, 0}), 1);
  EXPECT_EQ(computed({5e6, 0}), 6);
  EXPECT_EQ(computed({1e9, 2'000'000'000}), 10);
  const RequestCost cost = EstimateCost(TenBlocksIn(Tier::kNvme), IdleEngine(), links);
  EXPECT_EQ(cost.transfer_s, 0);
  EXPECT_DOUBLE_EQ(cost.compute_s, 0.7);
}

TEST(CostModel, InterferenceGrowsWithCompanyAndUtilisation) {
  EngineLoad engine = IdleEngine();
  engine.running = 2;
  engine.utilisation = 0.9;
  engine.waiting = 1;
  // The 60 ms of prefill delay 1 waiting request and 9 that are still to come. The prefill and 50
  // ms of decode also count a fiftieth for each of the 2 running answers.
  EXPECT_NEAR(EstimateCost(TenBlocksIn(Tier::kDevice), engine, {}).interference_s, 0.6044, 1e-9);
}

TEST(CostModel, MemoryCostsTheWaitForRoomAndWhatIsEvicted) {
  EngineLoad engine = IdleEngine();
  engine.free_blocks = 0;
  engine.cached_fraction = 0.5;
  EXPECT_DOUBLE_EQ(EstimateCost(TenBlocksIn(Tier::kHost), engine, {}).memory_s, 0.0006);
  engine.pinned_blocks = 90;
  engine.expected_extra_blocks = 48;
  // The engine is half a pool short and an answer takes 2 s, so the wait is 1 s. The request then
  // holds 12% of a pool that is 90% full, for 1 s.
  EXPECT_DOUBLE_EQ(EstimateCost(TenBlocksIn(Tier::kHost), engine, {}).memory_s, 1.0006 + 0.108);
}

TEST(StepWork, CountsAKeyBehindTheWindowOnlyForTheLayersThatReadIt) {
  const AttentionWindow window = AttentionWindow::Of({1, 3, 100, 0});
  EXPECT_EQ(StepWork().Add(100, 1, window).decode_context, 100);
  EXPECT_EQ(StepWork().Add(1100, 1, window).decode_context, 100 + 1000 / 4);
  for (const int position : {0, 60, 5000}) {
    double pairs = 0;
    for (int token = position; token < position + 200; ++token) {
      pairs += 0.5 + std::min(token, 100) + std::max(0, token - 100) / 4.0;
    }
    EXPECT_NEAR(StepWork().Add(position, 200, window).prefill_pairs, pairs, 1);
  }
}

TEST(StepTimeFit, PredictsLongContextsOfAWindowFromShortOnes) {
  StepTimeModel truth = kH100;
  truth.window = AttentionWindow::Of({0, 1, 4096, 0});
  StepTimeFit fit(truth.window);
  for (const int position : {0, 500, 3000}) {
    for (const int count : {1, 16, 512}) {
      const StepWork work = StepWork().Add(position, count, truth.window);
      fit.Observe(work, truth.Seconds(work));
    }
  }
  EXPECT_NEAR(fit.model().SliceSeconds(100'000, 512) / kH100.SliceSeconds(4096 - 256, 512), 1,
              0.01);
}

// A snapshot takes 20 pages, which is twice the KV of the ten blocks before it.
EngineLoad RecurrentEngine() {
  EngineLoad engine = IdleEngine();
  engine.shape.state_pages = 20;
  return engine;
}

TEST(CostModel, ACheckpointIsTransferredFromItsOwnTier) {
  RequestDemand demand = TenBlocksIn(Tier::kDevice);
  const auto transfer_s = [&](Tier tier) {
    demand.checkpoint_pages = {};
    demand.checkpoint_pages[tier] = 20;
    return EstimateCost(demand, RecurrentEngine(), {}).transfer_s;
  };
  EXPECT_EQ(transfer_s(Tier::kDevice), 0);
  EXPECT_DOUBLE_EQ(transfer_s(Tier::kHost), 0.002);
  EXPECT_DOUBLE_EQ(transfer_s(Tier::kNvme), 0.020);
  EXPECT_EQ(ExpectedBlocks(demand, RecurrentEngine()), 12 + 20);
}

TEST(CostModel, AModelWithOnlyAWindowLoadsAndHoldsOnlyThat) {
  EngineLoad engine = IdleEngine();
  engine.shape = {0, 1, 128, 0};
  RequestDemand demand = TenBlocksIn(Tier::kNvme);
  demand.checkpoint_pages[Tier::kNvme] = 2;
  const RequestCost cost = EstimateCost(demand, engine, {});
  EXPECT_DOUBLE_EQ(cost.transfer_s, 0.002);
  EXPECT_DOUBLE_EQ(cost.compute_s, 0.06);
  EXPECT_EQ(ExpectedBlocks(demand, engine), 3);
}

TEST(CostModel, ARecurrentModelLoadsAllOrNothingFromASlowDisk) {
  RequestDemand demand{.tokens = 2600, .max_output_tokens = 50, .held_blocks = {}};
  demand.held_blocks[Tier::kDevice] = 10;
  demand.held_blocks[Tier::kNvme] = 30;
  demand.checkpoint_pages[Tier::kNvme] = 20;
  demand.near_point = 8;
  PerTier<Link> links;
  // Computing the 32 blocks after the near point takes 2.048 s, and there are 50 MB to load.
  links[Tier::kNvme].bytes_per_s = 25e6;
  EXPECT_EQ(BlocksToRecompute(demand, RecurrentEngine(), links), 0);
  EXPECT_DOUBLE_EQ(EstimateCost(demand, RecurrentEngine(), links).transfer_s, 2);
  links[Tier::kNvme].bytes_per_s = 24e6;
  EXPECT_EQ(BlocksToRecompute(demand, RecurrentEngine(), links), 32);
  const RequestCost cost = EstimateCost(demand, RecurrentEngine(), links);
  EXPECT_EQ(cost.transfer_s, 0);
  EXPECT_DOUBLE_EQ(cost.compute_s, 2.088);
}

}  // namespace
}  // namespace rekindle
