// Compares the families that keep a window or a state with transformers.
#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/check/reference.h"
#include "engine/cpu/cpu_device.h"
#include "engine/tensor_elements.h"
#include "engine/weights/weight_values.h"
#include "tests/engine/models/golden_logits.h"
#include "tests/engine/models/model_copy.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

class HybridFamilyTest : public testing::TestWithParam<const char*> {
 protected:
  const std::filesystem::path folder_ = TinyModel(GetParam());
  const GoldenLogits golden_{GetParam()};
};

// Both are in FP32 throughout.
TEST_P(HybridFamilyTest, TheReferenceMatchesTransformers) {
  const auto device = NewReferenceDevice();
  const Model model = LoadModelIn(folder_, *device);
  for (const int budget : {1, 1000}) {
    EXPECT_LT(golden_.LargestDifference(golden_.RunOnReference(model, budget)), 5e-5) << budget;
  }
}

TEST_P(HybridFamilyTest, TheCpuMatchesTransformersAtAnyBudget) {
  const auto device = NewCpuDevice();
  const Model model = LoadModelIn(folder_, *device);
  const LogitRows whole = golden_.Run(*device, model);
  EXPECT_LE(golden_.Error(whole), 1);
  for (const int budget : {1, 2, 3, 7, 16}) {
    EXPECT_TRUE(golden_.Run(*device, model, budget) == whole) << budget;
  }
}

// A norm, scale, bias or sink that was left out would act like all zeros or all ones. As the rates
// of a state's decay, both also take away its long memory.
TEST_P(HybridFamilyTest, TheToleranceCatchesAnyVectorThatIsLeftOut) {
  const auto device = NewCpuDevice();
  Model model = LoadModelIn(folder_, *device);
  // The last norm undoes a factor on all of its input.
  std::optional<WeightId> undone;
  InEvery<op::Norm>([&](op::Norm& norm) { undone = norm.sum_scale; })(model.program);
  for (WeightId id = 0; id < std::ssize(model.weights); ++id) {
    const Weight& weight = model.program.weights[id];
    if (weight.role != WeightRole::kVector || id == undone) continue;
    for (const float neutral : {0.0F, 1.0F}) {
      WeightData data;
      ResizeWeightData(weight, ElementType::kF32, data);
      for (int64_t i = 0; i < weight.elements(); ++i) {
        WriteFloat(data.type, data.values.data(), i, neutral);
      }
      auto real = std::exchange(model.weights[id], Must(device->Upload(weight, data)));
      EXPECT_GT(golden_.Error(golden_.Run(*device, model)), 3) << weight.name() << " " << neutral;
      model.weights[id] = std::move(real);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, HybridFamilyTest, testing::ValuesIn(kHybridTinyModels),
                         [](const auto& test) { return std::string(test.param); });

TEST(HybridSettingsTest, TheToleranceCatchesAWrongSetting) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"mistral_window", R"({"sliding_window": 69})"},
      {"mistral_window", R"({"sliding_window": 71})"},
      {"gpt_oss", R"({"sliding_window": 69})"},
      {"gpt_oss", R"({"sliding_window": 71})"},
      {"gpt_oss", R"({"swiglu_limit": 1.3})"},
      {"gpt_oss", R"({"swiglu_alpha": 1.6})"},
      {"gpt_oss", R"({"rope_parameters": {"truncate": true}})"},
      {"gemma4", R"({"text_config": {"sliding_window": 69}})"},
      {"gemma4", R"({"text_config": {"sliding_window": 71}})"},
      {"gemma4", R"({"text_config": {"final_logit_softcapping": 3.2}})"},
      {"gemma4", R"({"text_config": {"rms_norm_eps": 1e-6}})"},
      {"gemma4_moe", R"({"rope_parameters": {"full_attention": {"partial_rotary_factor": 0.5}}})"},
      {"gemma4_moe", R"({"rope_parameters": {"sliding_attention": {"rope_theta": 9000}}})"},
      {"qwen3_5", R"({"text_config": {"rms_norm_eps": 1e-6}})"},
      {"qwen3_5_moe", R"({"rope_parameters": {"partial_rotary_factor": 0.5}})"},
      {"nemotron_h", R"({"layer_norm_epsilon": 1e-5})"},
      {"nemotron_h", R"({"norm_topk_prob": false})"},
      {"nemotron_h", R"({"routed_scaling_factor": 2.4})"},
      {"nemotron_h_latent", R"({"time_step_limit": [0, 1]})"},
      {"nemotron_h_latent", R"({"time_step_limit": [0.6, {"__float__": "Infinity"}]})"}};
  for (const auto& [name, patch] : cases) {
    const ModelCopy model(name);
    model.Patch("config.json", patch);
    EXPECT_GT(Error(name, model.path()), 3) << name << " " << patch;
  }
}

}  // namespace
}  // namespace rekindle
