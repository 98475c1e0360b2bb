// Shows that the check of windows and states notices each thing that a kernel could get wrong.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <variant>

#include "engine/check/hybrid_check.h"
#include "engine/check/kernel_check.h"
#include "tests/engine/check/faulty_device.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

using enum HybridFamily;

Status CheckFamily(HybridFamily family, Faults faults) {
  FaultyDevice device(std::move(faults));
  CheckedKernels checked;
  return CheckHybridKernels(device, KvBlockFormat::kOpaque, {.family = family}, checked);
}

template <typename Kind>
testing::AssertionResult Catches(HybridFamily family, const std::string& kernel,
                                 void (*spoil)(Kind&)) {
  Faults faults;
  faults.in_ops = [&](Op& op) {
    if (auto* found = std::get_if<Kind>(&op)) spoil(*found);
  };
  return FailsWith(CheckFamily(family, faults), kernel + "\" differs");
}

TEST(HybridCheck, PassesEachFamilyWithoutAFault) {
  for (const HybridFamily family : kHybridFamilies) {
    EXPECT_TRUE(IsOk(CheckFamily(family, {}))) << HybridFamilyName(family);
  }
}

TEST(HybridCheck, CatchesAnIgnoredField) {
  EXPECT_TRUE(Catches<op::Attention>(kGptOss, "window attention", [](auto& op) { op.sinks = {}; }));
  EXPECT_TRUE(Catches<op::Experts>(kGptOss, "experts", [](auto& op) { op.down_bias = {}; }));
  EXPECT_TRUE(Catches<op::Experts>(kGptOss, "experts", [](auto& op) { op.activation.limit = 9; }));
  EXPECT_TRUE(Catches<op::Experts>(kQwen35Moe, "experts", [](auto& op) { op.shared_gate = {}; }));
  EXPECT_TRUE(Catches<op::Norm>(kGemma4, "RMSNorm", [](auto& op) { op.addend_norm = {}; }));
  EXPECT_TRUE(Catches<op::Linear>(kGemma4, "logits product", [](auto& op) { op.soft_cap = 0; }));
  EXPECT_TRUE(Catches<op::GatedLinear>(kGemma4, "GeGLU", [](auto& op) { op.activation = {}; }));
  EXPECT_TRUE(
      Catches<op::Rope>(kGemma4, "attention", [](auto& op) { op.normalizes_values = false; }));
  EXPECT_TRUE(Catches<op::Route>(kGemma4Moe, "routing", [](auto& op) { op.expert_scales = {}; }));
  EXPECT_TRUE(Catches<op::Route>(kNemotronH, "routing", [](auto& op) { op.share_scale = 1; }));
  EXPECT_TRUE(Catches<op::Conv>(kNemotronH, "convolution", [](auto& op) { op.bias = {}; }));
  EXPECT_TRUE(
      Catches<op::GatedNorm>(kNemotronH, "RMSNorm", [](auto& op) { op.gates_first = false; }));
}

TEST(HybridCheck, CatchesLayersThatShareAState) {
  EXPECT_TRUE(Catches<op::Conv>(kQwen35, "convolution", [](auto& op) { op.state_layer = 0; }));
  EXPECT_TRUE(Catches<op::DeltaRule>(kQwen35, "delta rule", [](auto& op) { op.state_layer = 0; }));
  EXPECT_TRUE(
      Catches<op::StateSpace>(kNemotronH, "state space", [](auto& op) { op.state_layer = 0; }));
}

TEST(HybridCheck, CatchesAWindowThatIsOffByOne) {
  for (const int error : {-1, 1}) {
    Faults faults;
    faults.in_layout = [&](KvLayout& kv) { kv.window.window_tokens += error; };
    EXPECT_TRUE(FailsWith(CheckFamily(kGemma4, faults), "window attention\" differs"));
  }
}

TEST(KernelsUsedBy, GivesAHybridsFamilyAndSizes) {
  for (const HybridFamily family : kHybridFamilies) {
    const HybridShape shape = {.family = family,
                               .head_size = 256,
                               .state = {0, 8, 2, 128, 32, 3},
                               .matrices = {WeightFormat::kInt4, 32}};
    const Program program = HybridProgram(shape);
    const std::vector<HybridShape> checked = KernelsUsedBy(program).hybrids;
    ASSERT_EQ(checked.size(), 1);
    EXPECT_EQ(checked[0].family, family);
    EXPECT_EQ(checked[0].matrices.format, WeightFormat::kInt4);
    const KvLayout kv = HybridProgram(checked[0]).kv;
    EXPECT_EQ(kv.full.head_size, 256);
    EXPECT_EQ(kv.window.head_size, program.kv.window.head_size);
    EXPECT_EQ(kv.state.piece_bytes(), program.kv.state.piece_bytes());
  }
  EXPECT_THAT(KernelsUsedBy(ExampleProgram(OneLayerShape(64, 64, 1, 1, 128, 45))).hybrids,
              testing::IsEmpty());
  EXPECT_THAT(KernelsUsedBy(ExampleProgram(OneLayerShape(64, 64, 1, 1, 256, 45))).hybrids,
              testing::SizeIs(1));
}

}  // namespace
}  // namespace rekindle
