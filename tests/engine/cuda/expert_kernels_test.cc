// Runs the kernels around the experts' products on inputs that the test chooses.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <tuple>

#include "engine/bf16.h"
#include "engine/check/reference.h"
#include "engine/cuda/kernels/expert_launch.h"
#include "engine/cuda/module/handles.h"
#include "tests/engine/cuda/emulated_gpu.h"
#include "tests/support/status_matchers.h"

namespace rekindle::cuda {
namespace {

class CudaExpertKernels : public EmulatedGpuTest {
 protected:
  template <typename Args>
  static void Run(cudaError_t (*launch)(const Args&, int, cudaStream_t), const Args& args,
                  int rows) {
    EXPECT_TRUE(IsOk(UseGpu(0)));
    const Stream stream = Must(NewStream());
    EXPECT_EQ(launch(args, rows, stream.get()), cudaSuccess);
    EXPECT_EQ(cudaStreamSynchronize(stream.get()), cudaSuccess);
  }

  // Routes a token with these scores, after a padding row that has them too.
  static std::vector<ExpertChoice> Route(const std::vector<float>& scores, int top_k,
                                         bool renormalizes, const float* sigmoid_bias = nullptr) {
    const auto experts = static_cast<int>(scores.size());
    const int stride = experts + 3;
    std::vector<float> rows(size_t{2} * stride, INFINITY);  // No column of padding may be chosen.
    for (const int start : {0, stride}) std::ranges::copy(scores, rows.begin() + start);
    const TokenRow tokens[] = {{}, {.block = 0}};
    std::vector<ExpertChoice> choices(size_t{2} * top_k, {-7, NAN});
    Run(LaunchRoute,
        {tokens, rows.data(), choices.data(), stride, experts, top_k, renormalizes, sigmoid_bias},
        2);
    for (int i = 0; i < top_k; ++i) {
      EXPECT_EQ(choices[i].expert, -1);
      EXPECT_TRUE(std::isfinite(choices[i].share));
    }
    return {choices.begin() + top_k, choices.end()};
  }

  // Compares the grouping with a stable sort.
  static void ExpectGrouped(const std::vector<int>& chosen, int experts, int top_k,
                            int tile_slots) {
    using Tile = std::tuple<int, int, int>;
    constexpr int kUnwritten = -7;
    const auto count = static_cast<int>(chosen.size());
    std::vector<int> order;
    std::vector<ExpertChoice> choices;
    for (int i = 0; i < count; ++i) {
      choices.push_back({chosen[i], 0});
      if (chosen[i] >= 0 && chosen[i] < experts) order.push_back(i);
    }
    std::ranges::stable_sort(order, {}, [&](int choice) { return chosen[choice]; });
    std::vector<int> wanted_slots(count, -1);
    std::vector<int> wanted_rows(count, kUnwritten);
    std::vector<Tile> wanted_tiles;
    for (int slot = 0; slot < std::ssize(order); ++slot) {
      const int expert = chosen[order[slot]];
      wanted_slots[order[slot]] = slot;
      wanted_rows[slot] = order[slot] / top_k;
      if (slot == 0 || std::get<0>(wanted_tiles.back()) != expert ||
          std::get<2>(wanted_tiles.back()) == tile_slots) {
        wanted_tiles.emplace_back(expert, slot, 0);
      }
      ++std::get<2>(wanted_tiles.back());
    }
    const int most_tiles = MostExpertTiles(count, experts, tile_slots);
    ASSERT_LE(wanted_tiles.size(), most_tiles);
    wanted_tiles.resize(most_tiles);
    wanted_tiles.emplace_back(kUnwritten, 0, 0);

    std::vector<int> slots(count, kUnwritten);
    std::vector<int> rows(count, kUnwritten);
    std::vector<ExpertTile> tiles(most_tiles + 1, {kUnwritten});
    Run(LaunchGroupChoices,
        {choices.data(), slots.data(), rows.data(), tiles.data(), experts, top_k, tile_slots},
        count / top_k);
    EXPECT_EQ(slots, wanted_slots);
    EXPECT_EQ(rows, wanted_rows);
    std::vector<Tile> got;
    got.reserve(tiles.size());
    for (const ExpertTile& tile : tiles) got.emplace_back(tile.expert, tile.first_slot, tile.slots);
    EXPECT_EQ(got, wanted_tiles);
  }

  int Below(int limit) { return static_cast<int>(random_() % limit); }

  std::mt19937 random_{1};
};

TEST_F(CudaExpertKernels, RouteChoosesTheBestAndTheLowerAmongEquals) {
  for (const auto& [experts, top_k] :
       {std::pair(1, 1), {8, 2}, {5, 5}, {33, 32}, {128, 8}, {384, 7}, {1024, 32}}) {
    for (int trial = 0; trial < 8; ++trial) {
      std::vector<float> scores(experts);
      for (float& score : scores) score = static_cast<float>(Below(20000)) / 1000 - 15;
      // Rounding makes ties, and zeros of both signs. The sawtooth gives one lane all the best.
      for (int i = 0; i < experts; ++i) {
        if (trial / 2 == 1) scores[i] = std::round(scores[i] / 12);
        if (trial / 2 == 2 && i % 32 == 3) scores[i] += 20;
      }
      std::vector<float> best(experts);
      std::iota(best.begin(), best.end(), 0);
      std::ranges::stable_sort(best, std::greater(),
                               [&](float expert) { return scores[static_cast<int>(expert)]; });
      best.resize(top_k);
      std::ranges::sort(best);

      const bool renormalizes = trial % 2 == 0;
      const std::vector<float> shares = SoftmaxShares(scores, best, renormalizes);
      const std::vector<ExpertChoice> got = Route(scores, top_k, renormalizes);
      for (int i = 0; i < top_k; ++i) {
        ASSERT_EQ(got[i].expert, best[i]) << experts << " experts, trial " << trial;
        EXPECT_NEAR(got[i].share, shares[i], 1e-5 * shares[i]);
      }
    }
  }
}

TEST_F(CudaExpertKernels, RouteChoosesDistinctExpertsWhateverTheScores) {
  const auto expect = [](const std::vector<float>& scores, std::vector<int> experts,
                         std::vector<float> shares) {
    const std::vector<ExpertChoice> got = Route(scores, static_cast<int>(experts.size()), true);
    for (size_t i = 0; i < got.size(); ++i) {
      EXPECT_EQ(got[i].expert, experts[i]);
      EXPECT_FLOAT_EQ(got[i].share, shares[i]);
    }
  };
  expect(std::vector<float>(70, NAN), {0, 1}, {0.5, 0.5});
  expect(std::vector<float>(70, -INFINITY), {0, 1}, {0.5, 0.5});
  expect({NAN, -NAN, -3, NAN}, {0, 2}, {0, 1});
  expect({1, INFINITY, NAN, INFINITY, 2}, {1, 3, 4}, {0.5, 0.5, 0});
  expect({-3e38, 3e38}, {0, 1}, {0, 1});
}

TEST_F(CudaExpertKernels, ASigmoidsBiasChangesTheChoiceButNotTheShares) {
  const auto expect = [](const std::vector<float>& scores, bool renormalizes,
                         std::vector<int> experts, std::vector<float> shares) {
    const float bias[] = {0, 0, 0, 0.6F};
    const std::vector<ExpertChoice> got = Route(scores, 2, renormalizes, bias);
    for (size_t i = 0; i < got.size(); ++i) {
      EXPECT_EQ(got[i].expert, experts[i]);
      EXPECT_FLOAT_EQ(got[i].share, shares[i]);
    }
  };
  expect({3, INFINITY, 2, 0}, false, {1, 3}, {1, 0.5});
  expect({3, INFINITY, 2, 0}, true, {1, 3}, {2.0F / 3, 1.0F / 3});
  expect({-200, -INFINITY, NAN, -200}, true, {0, 3}, {0, 0});
  expect(std::vector<float>(4, NAN), true, {0, 1}, {0, 0});
}

// The last case has so many choices that each thread block places several batches.
TEST_F(CudaExpertKernels, GroupingIsAStableSortCutIntoTiles) {
  for (const auto& [tokens, experts, top_k, tile_slots] : {std::tuple(1, 1, 1, 8),
                                                           {1, 128, 8, 8},
                                                           {37, 5, 3, 8},
                                                           {64, 300, 8, 16},
                                                           {90, 1024, 32, 24},
                                                           {2100, 128, 8, 128}}) {
    std::vector<int> chosen(static_cast<size_t>(tokens) * top_k);
    for (int& expert : chosen) expert = std::min(Below(experts), Below(experts));
    ExpectGrouped(chosen, experts, top_k, tile_slots);
  }
}

TEST_F(CudaExpertKernels, GroupingTakesAnyChoices) {
  ExpectGrouped(std::vector<int>(600, 0), 16, 4, 8);
  ExpectGrouped(std::vector<int>(600, 15), 16, 4, 8);
  ExpectGrouped(std::vector<int>(600, -1), 16, 4, 8);
  std::vector<int> chosen(600);
  for (int& expert : chosen) expert = Below(30) - 7;
  ExpectGrouped(chosen, 16, 4, 8);
  // One slot past a full tile in every expert needs the most tiles.
  chosen.resize(size_t{16} * 9);
  for (int i = 0; i < std::ssize(chosen); ++i) chosen[i] = i % 16;
  ExpectGrouped(chosen, 16, 4, 8);
}

TEST_F(CudaExpertKernels, TheSumWeighsEachSlotAndSkipsChoicesWithoutOne) {
  constexpr int kWidth = 1032;
  constexpr int kTopK = 11;
  // All values are small integers, so every sum is exact. Slot 0 belongs to no choice.
  const auto random_values = [&](size_t rows) {
    std::vector<Bf16> values(rows * kWidth);
    for (Bf16& value : values) value = Bf16FromFloat(static_cast<float>(Below(9) - 4));
    return values;
  };
  std::vector<Bf16> results = random_values(30);
  std::fill_n(results.begin(), kWidth, Bf16FromFloat(NAN));
  const std::vector<Bf16> shared = random_values(2);
  std::vector<ExpertChoice> choices;
  std::vector<int> slots;
  for (int i = 0; i < 2 * kTopK; ++i) {
    choices.push_back({0, static_cast<float>(1 + Below(4))});
    slots.push_back(i % 5 == 3 ? -1 : 1 + Below(29));
  }
  for (const Bf16* addend : {shared.data(), static_cast<const Bf16*>(nullptr)}) {
    std::vector<Bf16> out(shared.size());
    Run(LaunchSumExperts,
        {choices.data(), slots.data(), results.data(), addend, out.data(), kWidth, kTopK}, 2);
    for (int at = 0; at < 2 * kWidth; ++at) {
      float wanted = addend != nullptr ? FloatFromBf16(addend[at]) : 0;
      for (int i = at / kWidth * kTopK; i < (at / kWidth + 1) * kTopK; ++i) {
        if (slots[i] < 0) continue;
        wanted += choices[i].share * FloatFromBf16(results[slots[i] * kWidth + at % kWidth]);
      }
      ASSERT_EQ(FloatFromBf16(out[at]), wanted) << at;
    }
  }
}

}  // namespace
}  // namespace rekindle::cuda
