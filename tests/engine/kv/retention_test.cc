#include <gtest/gtest.h>

#include <cstring>
#include <random>

#include "engine/kv/retention/eviction_queue.h"
#include "engine/kv/retention/reuse_model.h"
#include "engine/kv/retention/token_sketch.h"

namespace rekindle {
namespace {

std::vector<BlockKey> Chain(uint64_t name, int blocks, std::vector<BlockKey> start = {}) {
  std::mt19937_64 random(name);
  for (int i = 0; i < blocks; ++i) {
    const uint64_t bits = random();
    std::memcpy(start.emplace_back().bytes.data(), &bits, sizeof bits);
  }
  return start;
}

struct Teacher {
  ReuseUpdate Show(std::vector<BlockKey> keys, const std::string& tenant = "a",
                   RequestEnding ending = RequestEnding::kStop) {
    now += absl::Milliseconds(500);
    const int blocks = static_cast<int>(keys.size());
    return model.Observe({std::move(keys), blocks, tenant, "", "", ending}, now);
  }

  // Returns the chance that a first turn's blocks are reused.
  double ChanceOfReuse(const std::string& tenant) {
    return model.Gain(model.Predict(Chain(~0ULL, 4), tenant, now).own, 1e-3);
  }

  // Only one tenant's conversations have a second turn, 10 s after the first.
  void Teach(const std::string& returning, const std::string& leaving, int rounds) {
    for (int round = 0; round < rounds; ++round, ++name) {
      Show(Chain(2 * name, 4), returning);
      Show(Chain(2 * name + 1, 4), leaving);
      Show(Chain(2 * (name - 7), 6), returning);
    }
  }

  ReuseModel model{4000, 512};
  absl::Time now = absl::UnixEpoch();
  uint64_t name = 100;
};

TEST(ReuseModel, KnowingNothingItRanksByAgeAlone) {
  Teacher teacher;
  const ReuseClass kind = teacher.model.Predict(Chain(1, 4), "a", teacher.now).own;
  for (int age_s = 1; age_s < 1'000'000; age_s *= 4) {
    EXPECT_GT(teacher.model.HitDensity(kind, age_s), teacher.model.HitDensity(kind, 4 * age_s));
    EXPECT_EQ(teacher.model.HitDensity(kind, age_s), teacher.model.HitDensity(kAnyClass, age_s));
  }
}

TEST(ReuseModel, TellsTenantsApartAndFollowsAChange) {
  Teacher teacher;
  teacher.Teach("a", "b", 300);
  EXPECT_GT(teacher.ChanceOfReuse("a"), 0.8);
  EXPECT_LT(teacher.ChanceOfReuse("b"), 0.1);
  teacher.Teach("b", "a", 1500);
  EXPECT_LT(teacher.ChanceOfReuse("a"), 0.2);
  EXPECT_GT(teacher.ChanceOfReuse("b"), 0.7);
}

TEST(ReuseModel, LearnsWhatAnEndingPromises) {
  Teacher teacher;
  ReuseForecast calls;
  ReuseForecast stops;
  for (uint64_t name = 10; name < 300; ++name) {
    calls = teacher.Show(Chain(2 * name, 4), "a", RequestEnding::kToolCall).forecast;
    stops = teacher.Show(Chain(2 * name + 1, 4)).forecast;
    teacher.Show(Chain(2 * (name - 3), 6));
  }
  EXPECT_GT(teacher.model.HitDensity(calls.own, 0), 10 * teacher.model.HitDensity(stops.own, 0));
}

TEST(ReuseModel, UnderARhythmABlockIsWorthMostJustBeforeItIsDue) {
  Teacher teacher;
  ReuseForecast forecast;
  // Each chain comes every 20 s.
  for (int i = 0; i < 800; ++i) forecast = teacher.Show(Chain(i % 40, 4)).forecast;
  const ReuseClass kind = forecast.ClassOf(3);
  EXPECT_GT(teacher.model.HitDensity(kind, 16), 2 * teacher.model.HitDensity(kind, 1));
}

TEST(ReuseModel, TellsQuickConversationsFromSlowOnesByTheirLastPause) {
  Teacher teacher;
  ReuseForecast quick;
  ReuseForecast slow;
  // A quick chain comes every 5 s, and a slow one every 100 s.
  for (int i = 0; i < 1500; ++i) {
    quick = teacher.Show(Chain(10'000 + i / 60 * 5 + i % 5, 4)).forecast;
    slow = teacher.Show(Chain(i % 100, 4)).forecast;
  }
  EXPECT_GT(teacher.model.HitDensity(quick.own, 0), 5 * teacher.model.HitDensity(slow.own, 0));
}

TEST(ReuseModel, ASystemPromptIsSharedAndMakesNoConversation) {
  Teacher teacher;
  const std::vector<BlockKey> system = Chain(0, 2);
  ReuseUpdate first;
  for (uint64_t name = 1; name < 10; ++name) first = teacher.Show(Chain(name, 6, system));
  EXPECT_EQ(first.forecast.shared_blocks, 2);
  EXPECT_EQ(first.previous, 0);
  const ReuseUpdate second = teacher.Show(Chain(9, 8, system));
  EXPECT_EQ(second.forecast.shared_blocks, 2);
  EXPECT_EQ(second.previous, first.use);
  EXPECT_NE(second.forecast.own, first.forecast.own);
}

TEST(ReuseModel, TheCheckpointWhereConversationsPartIsShared) {
  ReuseModel model(4000, 64);
  const std::vector<BlockKey> system = Chain(0, 100);
  ReuseForecast forecast;
  for (uint64_t name = 1; name < 10; ++name) {
    const PrefixUse use = {
        .keys = Chain(name, 20, system), .prompt_blocks = 120, .checkpoints = {100, 120}};
    forecast = model.Observe(use, absl::FromUnixSeconds(static_cast<int64_t>(name))).forecast;
  }
  EXPECT_EQ(forecast.ClassOf(99), forecast.shared);
  EXPECT_EQ(forecast.ClassOf(119), forecast.own);
  const ReuseForecast early = model.Predict(Chain(10, 20, system), "", absl::FromUnixSeconds(10));
  EXPECT_EQ(model.MostSharedBlocks(early), 103);
}

TEST(ReuseModel, ItsMemoryIsBounded) {
  Teacher teacher;
  for (uint64_t name = 0; name < 3000; ++name) {
    teacher.Show(Chain(name / 12, 1 + static_cast<int>(name % 12 * (name % 9))),
                 std::to_string(name % 500), static_cast<RequestEnding>(name % 4));
    ASSERT_LE(teacher.model.anchors(), 4000 + 2 * 100);
  }
  EXPECT_LT(teacher.model.classes(), 2200);
}

TEST(EvictionQueue, GivesEachIdleBlockOnceAndThoseInDemandLast) {
  const ReuseModel model(100, 64);
  EvictionQueue queue(model, false);
  constexpr int64_t kSecond = 1'000'000'000;
  std::vector<std::optional<IdleBlock>> blocks(500);
  for (int i = 0; i < 500; ++i) {
    if (i % 5 != 0) blocks[i] = {i * kSecond / 100, i < 100 ? kInDemandClass : kAnyClass};
  }
  std::vector<int> order;
  while (const auto victim = queue.Victim(
             500, [&](int i) { return blocks[i]; }, 5 * kSecond)) {
    order.push_back(*victim);
    blocks[*victim].reset();
  }
  std::vector<int> expected;
  for (int i = 100; i < 600; ++i) {
    if (i % 5 != 0) expected.push_back(i % 500);
  }
  EXPECT_EQ(order, expected);
}

TEST(TokenSketch, PoolsTheMeanAndKeepsALength) {
  TokenSketch sketch;
  std::vector<float> row(200);
  row[130] = 3;
  sketch.AddToken(row);
  row[130] = 1;
  sketch.AddToken(row);
  std::vector<Token> tokens(20'000, 0);
  tokens.resize(40'000, 1);
  EXPECT_NEAR(std::abs(sketch.MeanEmbedding(tokens)[130 % 64]), 2, 1e-3);
}

}  // namespace
}  // namespace rekindle
