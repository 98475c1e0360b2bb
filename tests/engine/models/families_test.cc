#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "engine/cpu/cpu_device.h"
#include "engine/models/model_config.h"
#include "engine/weights/load_model.h"
#include "tests/engine/models/golden_logits.h"
#include "tests/engine/models/model_copy.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

TEST(FamiliesTest, TrainedModelsMatchTransformers) {
  EXPECT_LE(Error("smollm2", RealModelFolder()), 1);
  EXPECT_LE(Error("granite_moe_1b", RealModelFolder("REKINDLE_TEST_EXPERTS_MODEL")), 1);
  EXPECT_LE(Error("granite_4_350m", RealModelFolder("REKINDLE_TEST_TOOLS_MODEL")), 1);
}

TEST(FamiliesTest, EachArchitectureMatchesTransformers) {
  for (const char* name :
       {"llama2", "llama3", "mistral", "qwen2", "qwen3", "qwen3_moe", "qwen3_moe_fused", "mixtral",
        "granite", "granitemoe", "granitemoehybrid", "granitemoehybrid_dense", "yarn",
        "yarn_mscale", "linear_rope", "dynamic_rope"}) {
    EXPECT_LE(Error(name, TinyModel(name)), 1) << name;
  }
}

TEST(FamiliesTest, TheToleranceCatchesAWrongRopeScaling) {
  for (const char* patch :
       {R"({"rope_scaling": null})", R"({"rope_scaling": {"factor": 9}})",
        R"({"rope_scaling": {"low_freq_factor": 1.1}})",
        R"({"rope_scaling": {"high_freq_factor": 4.1}})", R"({"rope_theta": 490000})"}) {
    const ModelCopy model("llama3");
    model.Patch("config.json", patch);
    EXPECT_GT(Error("llama3", model.path()), 5) << patch;
  }
}

TEST(FamiliesTest, TheToleranceCatchesAWrongYarn) {
  for (const char* patch :
       {R"({"attention_factor": 1})", R"({"factor": 3})", R"({"beta_slow": 4})"}) {
    const ModelCopy model("yarn");
    model.Patch("config.json", std::string(R"({"rope_scaling": )") + patch + "}");
    EXPECT_GT(Error("yarn", model.path()), 5) << patch;
  }
}

TEST(FamiliesTest, TheToleranceCatchesADroppedBiasOrHeadNorm) {
  const Fault no_biases = InEvery<op::Linear>([](op::Linear& linear) { linear.bias.reset(); });
  const Fault no_output_bias = [](Program& program) {
    InEvery<op::Linear>([&](op::Linear& linear) {
      if (program.weights[linear.matrix].name().ends_with("o_proj.weight")) linear.bias.reset();
    })(program);
  };
  const Fault no_norms =
      InEvery<op::Rope>([](op::Rope& rope) { rope.query_scale = rope.key_scale = std::nullopt; });
  const Fault swapped_norms =
      InEvery<op::Rope>([](op::Rope& rope) { std::swap(rope.query_scale, rope.key_scale); });
  EXPECT_GT(Error("qwen2", TinyModel("qwen2"), no_biases), 50);
  EXPECT_GT(Error("llama2", TinyModel("llama2"), no_output_bias), 50);
  EXPECT_GT(Error("qwen3", TinyModel("qwen3"), no_norms), 50);
  EXPECT_GT(Error("qwen3", TinyModel("qwen3"), swapped_norms), 50);
}

TEST(FamiliesTest, TheToleranceCatchesWrongRoutingOrScales) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"qwen3_moe", R"({"norm_topk_prob": true})"},
      {"qwen3_moe_fused", R"({"norm_topk_prob": false})"},
      {"mixtral", R"({"num_experts_per_tok": 1})"},
      {"granite", R"({"embedding_multiplier": null})"},
      {"granite", R"({"attention_multiplier": null})"},
      {"granite", R"({"residual_multiplier": null})"},
      {"granite", R"({"logits_scaling": null})"},
      {"granitemoehybrid", R"({"position_embedding_type": "rope"})"}};
  for (const auto& [name, patch] : cases) {
    const ModelCopy model(name);
    model.Patch("config.json", patch);
    EXPECT_GT(Error(name, model.path()), 10) << patch;
  }
  const Fault unshared = InEvery<op::Experts>([](op::Experts& experts) { experts.shared.reset(); });
  EXPECT_GT(Error("granitemoehybrid", TinyModel("granitemoehybrid"), unshared), 10);
}

TEST(FamiliesTest, ARandomModelFollowsItsSeedAndHasLogitsOfOrderOne) {
  const Program program = Must(ReadModelConfig(TinyModel("qwen3"))).program;
  const auto logits = [&](uint64_t seed) {
    const std::unique_ptr<Device> device = NewCpuDevice();
    return Logits(*device, Must(RandomModel(program, seed, *device)), {5, 6, 7}, {2}).front();
  };
  const std::vector<float> first = logits(1);
  EXPECT_EQ(logits(1), first);
  EXPECT_NE(logits(2), first);
  const double squares = std::inner_product(first.begin(), first.end(), first.begin(), 0.0);
  EXPECT_NEAR(std::sqrt(squares / program.vocab), 1, 0.3);
}

}  // namespace
}  // namespace rekindle
