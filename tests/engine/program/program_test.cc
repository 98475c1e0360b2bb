#include "engine/program/program.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "engine/models/example_program.h"
#include "engine/program/buffer_plan.h"
#include "engine/program/costs.h"

namespace rekindle {
namespace {

using ::testing::ElementsAre;

constexpr ExampleShape kDense = {.layers = 3,
                                 .hidden = 64,
                                 .intermediate = 96,
                                 .heads = 4,
                                 .kv_heads = 2,
                                 .head_size = 16,
                                 .vocab = 100};

ExampleShape WithExperts(ExampleShape shape) {
  shape.experts = 8;
  shape.chosen_experts = 2;
  shape.expert_width = 32;
  return shape;
}

TEST(ProgramTest, OnlySampledRowsGoOnAfterTheLastAttention) {
  const Program program = ExampleProgram(WithExperts(kDense));
  std::vector<std::string_view> on_sampled_rows;
  for (const Op& any : program.ops) {
    const bool sampled = program.values[ValuesWritten(any).back()].sampled_rows_only;
    if (sampled) on_sampled_rows.push_back(NameOf(any));
    const bool reads_sampled = sampled && !std::holds_alternative<op::KeepRows>(any);
    for (const ValueId value : ValuesRead(any)) {
      EXPECT_EQ(program.values[value].sampled_rows_only, reads_sampled) << NameOf(any);
    }
    if (const auto* attention = std::get_if<op::Attention>(&any)) {
      EXPECT_EQ(attention->only_sampled_rows_matter, attention->kv_layer == 2);
    }
  }
  EXPECT_THAT(on_sampled_rows,
              ElementsAre("KeepRows", "KeepRows", "Linear", "Norm", "GatedLinear", "Linear",
                          "Linear", "Route", "Experts", "Norm", "Linear"));
}

// Follows which value each buffer holds, through programs with random operations removed.
TEST(BufferPlanTest, NoValueIsOverwrittenWhileItIsNeeded) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    Program program = ExampleProgram(round % 2 == 0 ? kDense : WithExperts(kDense));
    if (round >= 2) std::erase_if(program.ops, [&](const Op&) { return random() % 4 == 0; });
    const BufferPlan plan = PlanBuffers(program);
    std::vector<ValueId> held(plan.buffers.size(), -1);
    for (const Op& any : program.ops) {
      const auto check_inputs = [&] {
        for (const ValueId value : ValuesRead(any)) {
          ASSERT_THAT(held.at(plan.buffer_of[value]), testing::AnyOf(value, -1)) << round;
        }
      };
      check_inputs();
      for (const ValueId value : ValuesWritten(any)) {
        ASSERT_EQ(plan.buffers.at(plan.buffer_of[value]), program.values[value]);
        held[plan.buffer_of[value]] = value;
      }
      check_inputs();
    }
  }
}

TEST(BufferPlanTest, MoreLayersNeedNoMoreBuffers) {
  ExampleShape deep = WithExperts(kDense);
  deep.layers = 60;
  EXPECT_EQ(PlanBuffers(ExampleProgram(deep)).buffers,
            PlanBuffers(ExampleProgram(WithExperts(kDense))).buffers);
}

TEST(CostsTest, CountsOnlyTheChosenExpertsForAToken) {
  ExampleShape shape = WithExperts(kDense);
  shape.intermediate = 0;
  shape.matrices = {.format = WeightFormat::kInt4, .group_columns = 32};
  const ProgramCosts costs = CostsOf(ExampleProgram(shape));
  constexpr int64_t kTable = 100 * 64;
  constexpr int64_t kNorms = (3 * 2 + 1) * 64;
  constexpr int64_t kRouters = 3 * 8 * 64;
  constexpr int64_t kAttention = 3 * (128 + 64) * 64;
  constexpr int64_t kExpert = 3 * 3 * 32 * 64;  // One expert of every layer.
  constexpr int64_t kUnpacked = kTable + kNorms + kRouters;
  EXPECT_EQ(costs.parameters, kTable + kUnpacked + kAttention + 8 * kExpert);
  EXPECT_EQ(costs.active_parameters, costs.parameters - 6 * kExpert);
  // Four bits and a 16-bit scale for 32 weights are 9 / 16 of a byte for each.
  EXPECT_EQ(costs.weight_bytes_by_format.at(WeightFormat::kInt4),
            (kAttention + 8 * kExpert) * 9 / 16);
  EXPECT_EQ(costs.weight_bytes, 2 * (kTable + kUnpacked) + (kAttention + 8 * kExpert) * 9 / 16);
  EXPECT_EQ(costs.decode_weight_bytes, 2 * kUnpacked + (kAttention + 2 * kExpert) * 9 / 16);
  EXPECT_EQ(costs.flops_per_token, 2 * (kTable + kRouters + kAttention + 2 * kExpert));
}

TEST(ProgramTest, EveryChangeToTheArithmeticChangesTheDescription) {
  const std::vector<std::function<void(ExampleShape&)>> changes = {
      [](ExampleShape&) {},
      [](ExampleShape& shape) { shape.chosen_experts = 3; },
      [](ExampleShape& shape) { shape.renormalizes = false; },
      [](ExampleShape& shape) { shape.scaled = true; },
      [](ExampleShape& shape) { shape.tied_embeddings = true; },
      [](ExampleShape& shape) { shape.head_norms = true; },
      [](ExampleShape& shape) { shape.norm_epsilon = 1.0001e-5F; },
      [](ExampleShape& shape) { shape.rope_theta = 10001; },
      [](ExampleShape& shape) {
        shape.matrices = {WeightFormat::kInt4, 32};
      },
      [](ExampleShape& shape) {
        shape.matrices = {WeightFormat::kInt4, 64};
      }};
  std::set<std::string> descriptions;
  for (const auto& change : changes) {
    ExampleShape shape = WithExperts(kDense);
    change(shape);
    descriptions.insert(Describe(ExampleProgram(shape)));
  }
  EXPECT_EQ(descriptions.size(), changes.size());
}

}  // namespace
}  // namespace rekindle
