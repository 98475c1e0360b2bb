#include "engine/check/kernel_check.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "engine/cpu/cpu_device.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

TEST(KernelCheck, PassesEveryKernelOfTheCpu) {
  std::vector<std::string> names;
  for (const auto& entry : Must(CheckKernels(*NewCpuDevice(), KvBlockFormat::kOpaque)).entries) {
    names.push_back(entry.name);
  }
  EXPECT_THAT(names, testing::UnorderedElementsAre("embedding", "RMSNorm", "matrix product",
                                                   "RoPE + KV write", "prefill attention",
                                                   "decode attention", "row gathering",
                                                   "residual + RMSNorm", "SwiGLU", "logits product",
                                                   "sampling", "carried tokens", "block copies"));
}

TEST(KernelCheck, PassesEveryFormatOnEachTargetOfTheCpu) {
  for (const std::string& target : CpuTargets()) {
    std::vector<std::string> names;
    const auto checked =
        CheckKernels(*Must(NewCpuDevice(target)), KvBlockFormat::kOpaque, AllKernels());
    ASSERT_TRUE(IsOk(checked)) << target;
    for (const auto& entry : checked->entries) names.push_back(entry.name);
    EXPECT_THAT(names, testing::IsSupersetOf({"router product", "routing", "experts"}));
    for (const std::string format : {"FP8 ", "INT8 ", "INT4 ", "MXFP4 "}) {
      for (const char* kernel :
           {"embedding", "matrix product", "SwiGLU", "logits product", "experts"}) {
        EXPECT_THAT(names, testing::Contains(format + kernel));
      }
    }
  }
}

TEST(KernelsUsedBy, TellsTheExpertsFormatsFromTheOthers) {
  using enum WeightFormat;
  ExampleShape shape = OneLayerShape(64, 64, 1, 1, 64, 45);
  shape.kv_type = KvType::k8Bit;
  const KernelSet plain = KernelsUsedBy(ExampleProgram(shape));
  EXPECT_EQ(plain.kv_type, KvType::k8Bit);
  EXPECT_TRUE(plain.packed.empty() && plain.experts.empty());

  shape.experts = shape.chosen_experts = 2;
  shape.expert_width = 32;
  shape.tables = {kInt8, 32};
  EXPECT_THAT(KernelsUsedBy(ExampleProgram(shape)).experts, testing::ElementsAre(kFloat));
  shape.matrices = {kInt4, 32};
  const KernelSet mixed = KernelsUsedBy(ExampleProgram(shape));
  EXPECT_THAT(mixed.packed, testing::ElementsAre(kInt8, kInt4));
  EXPECT_THAT(mixed.experts, testing::ElementsAre(kInt4));
}

TEST(KernelCheck, PassesTheCpusCompactKvOnlyInItsOwnLayout) {
  EXPECT_TRUE(IsOk(CheckKernels(*NewCpuDevice(), KvBlockFormat::kOpaque, {KvType::k8Bit})));
  EXPECT_TRUE(
      FailsWith(CheckKernels(*NewCpuDevice(), KvBlockFormat::kGpu, {KvType::k8Bit}), "KV write"));
}

TEST(KernelCheck, NoticesKvInAnotherLayout) {
  EXPECT_TRUE(FailsWith(CheckKernels(*NewCpuDevice(), KvBlockFormat::kGpu), "RoPE + KV write"));
}

TEST(CheckSample, AllowsForRoundingAndNothingMore) {
  const std::vector<float> logits = {0, 0, 0, 0};
  SampleSpec sample;
  sample.temperature = 1;
  sample.uniform = 0.5;
  SampledToken got;
  for (got.token = 0; got.token < 4; ++got.token) {
    EXPECT_EQ(CheckSample(logits, sample, got).ok(), got.token == 1 || got.token == 2) << got.token;
  }
  got.token = 2;
  sample.top_logprobs = 0;
  EXPECT_TRUE(FailsWith(CheckSample(logits, sample, got), "log-probabilities"));
}

}  // namespace
}  // namespace rekindle
