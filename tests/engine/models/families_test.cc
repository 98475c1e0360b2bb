// Compares logits with those of the transformers library in float32, which
// scripts/goldens/logits.py records.
//
// The tolerance comes from the KV. K and V are stored as F16, which rounds them by up to 2^-11,
// while everything else is F32 and 2^13 times finer. How far that rounding moves the logits depends
// on the model, so the script measures it: `f16_kv_shift` is the largest change when transformers
// itself rounds K and V. Our error is another sample of the same noise, and its largest value may
// be three times that.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <future>
#include <nlohmann/json.hpp>
#include <numeric>
#include <string>
#include <vector>

#include "core/base/file.h"
#include "engine/cpu/cpu_device.h"
#include "engine/models/model_config.h"
#include "engine/weights/load_model.h"
#include "tests/engine/models/model_copy.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

// Runs `tokens` in slices that end at each of `positions`, and returns the logits there.
std::vector<std::vector<float>> Logits(Device& device, const Model& model,
                                       const std::vector<Token>& tokens,
                                       const std::vector<int>& positions) {
  const int length = static_cast<int>(tokens.size());
  const auto backend = Must(device.NewBackend(model, {.blocks = BlocksFor(length),
                                                      .step_tokens = length,
                                                      .step_slices = 1,
                                                      .context_tokens = length,
                                                      .threads = 1}));
  std::vector<std::vector<float>> rows;
  int start = 0;
  for (const int position : positions) {
    Step step;
    Slice& slice = step.slices.emplace_back();
    slice.position = start;
    slice.tokens.assign(tokens.begin() + start, tokens.begin() + position + 1);
    slice.blocks.resize(BlocksFor(position + 1));
    std::iota(slice.blocks.begin(), slice.blocks.end(), 0);
    slice.sample.emplace();
    std::promise<Status> promise;
    std::future<Status> result = promise.get_future();
    backend->Run(std::move(step), [done = std::move(promise)](const auto& drawn) mutable {
      done.set_value(drawn.status());
    });
    EXPECT_TRUE(IsOk(result.get()));
    rows.push_back(backend->ReadLogits());
    start = position + 1;
  }
  return rows;
}

// Makes one mistake in a program.
using Fault = std::function<void(Program&)>;

// Returns the fault that applies `change` to every operation of one type.
template <typename Type>
Fault InEvery(std::function<void(Type&)> change) {
  return [change](Program& program) {
    for (Op& any : program.ops) {
      if (auto* found = std::get_if<Type>(&any)) change(*found);
    }
  };
}

// Returns the largest difference from the golden logits, as a multiple of the tolerance.
double Error(const std::string& name, const std::filesystem::path& folder,
             const Fault& fault = nullptr) {
  const auto golden =
      nlohmann::json::parse(Must(ReadFile("tests/engine/models/goldens/" + name + ".json")));
  const std::vector<std::vector<float>> expected = golden.at("logits");
  const std::vector<Token> ids = golden.at("ids");

  const std::unique_ptr<Device> device = NewCpuDevice();
  const ModelConfig config = Must(ReadModelConfig(folder));
  Model model =
      Must(LoadModel(config.program, config.quantization, Must(OpenWeights(folder)), *device));
  if (fault) fault(model.program);
  const auto actual = Logits(*device, model, golden.at("tokens"), golden.at("positions"));
  double largest = 0;
  for (size_t row = 0; row < expected.size(); ++row) {
    for (size_t i = 0; i < ids.size(); ++i) {
      const double difference = std::abs(actual.at(row).at(ids[i]) - expected[row].at(i));
      if (std::isnan(difference)) return difference;  // NaN fails every comparison.
      largest = std::max(largest, difference);
    }
  }
  return largest / (3 * golden.at("f16_kv_shift").get<double>());
}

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
