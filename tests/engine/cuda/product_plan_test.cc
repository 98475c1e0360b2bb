#include "engine/cuda/module/product_plan.h"

#include <gmock/gmock.h>

#include "engine/cuda/module/product_layout.h"
#include "engine/cuda/module/weights.h"
#include "tests/engine/cuda/emulated_gpu.h"
#include "tests/support/status_matchers.h"

namespace rekindle::cuda {
namespace {

constexpr ProductPlanner kH100Planner = {90, 132, true};
constexpr Encoding kBlockFp8 = {WeightFormat::kFp8, 128};

TiledMatrix LayoutOfShape(int rows, int columns, Encoding encoding = kBlockFp8) {
  return TiledLayout({.rows = rows, .columns = columns, .encoding = encoding});
}

TEST(TiledLayout, StaysWithinATenthOfThePackedSize) {
  using enum WeightFormat;
  for (const auto& [rows, columns] :
       {std::pair(49155, 576), {2880, 2880}, {576, 704}, {768, 2048}}) {
    for (const Encoding& encoding : {Encoding{},
                                     kBlockFp8,
                                     {kFp8, columns},
                                     {kInt8, 64},
                                     {kInt4, 32},
                                     {kInt4, 64, true},
                                     {kInt4, columns, true},
                                     {kMxfp4, 32}}) {
      const Weight weight = {.rows = rows, .columns = columns, .encoding = encoding};
      const TiledMatrix matrix = TiledLayout(weight);
      const int64_t bytes = int64_t{matrix.strips} * matrix.strip_bytes;
      EXPECT_GE(bytes, WeightBytes(weight));
      EXPECT_LE(bytes, WeightBytes(weight) * 106 / 100)
          << FormatName(encoding.format) << ", " << rows << " by " << columns;
    }
  }
}

TEST(ProductPlanner, SplitsOnlyWhatWouldLeaveTheGpuIdle) {
  const ProductPlan small = kH100Planner.Plan(LayoutOfShape(5120, 8192), 1, 0);
  EXPECT_GE(small.splits * 5120 / 128, 100);
  EXPECT_EQ(kH100Planner.Plan(LayoutOfShape(51200, 5120), 2048, 0).splits, 1);
  EXPECT_EQ(kH100Planner.Plan(LayoutOfShape(1536, 2048), 2048 * 8, 128).splits, 1);
}

TEST(ProductPlanner, KeepsPartialSumsWithinTheirWorkspace) {
  for (int slots = 1; slots < 9000; slots += slots / 4 + 1) {
    for (const int rows : {8, 2048, 34816, 151936}) {
      const TiledMatrix matrix = LayoutOfShape(rows, 25600);
      const int splits = kH100Planner.Plan(matrix, slots, 0).splits;
      EXPECT_TRUE(splits == 1 || PartialBytes(matrix, slots, splits) <= kMostPartialBytes);
    }
  }
}

TEST(ProductPlanner, QuantisesInputsOnlyForLargeFp8Products) {
  const TiledMatrix matrix = LayoutOfShape(2048, 2048);
  EXPECT_FALSE(kH100Planner.Plan(matrix, 64, 0).has_fp8_inputs);
  EXPECT_TRUE(kH100Planner.Plan(matrix, 65, 0).has_fp8_inputs);
  EXPECT_FALSE(kH100Planner.Plan(matrix, 32 * 128, 128).has_fp8_inputs);
  EXPECT_TRUE(kH100Planner.Plan(matrix, 33 * 128, 128).has_fp8_inputs);
  for (const Encoding& encoding : {Encoding{WeightFormat::kFp8, 64}, {WeightFormat::kInt8, 128}}) {
    EXPECT_FALSE(kH100Planner.Plan(LayoutOfShape(2048, 2048, encoding), 512, 0).has_fp8_inputs);
  }
}

using CudaWeights = EmulatedGpuTest;

TEST_F(CudaWeights, RefusesTooWideATiledMatrixByName) {
  const Weight weight = {
      .experts = 1, .rows = 1, .columns = kMostTiledColumns + 8, .parts = {{"wide.weight", 1}}};
  const WeightData data = {.values = std::vector<std::byte>(WeightBytes(weight))};
  EXPECT_THAT(std::string(Open()->Upload(weight, data).status().message()),
              testing::HasSubstr("wide.weight has 65544 columns"));
}

}  // namespace
}  // namespace rekindle::cuda
