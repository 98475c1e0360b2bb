// Tests --quantization on whole checkpoints.
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "engine/check/reference.h"
#include "engine/models/model_config.h"
#include "engine/tensor_elements.h"
#include "engine/weights/load_model.h"
#include "engine/weights/quantizer.h"
#include "tests/engine/models/model_copy.h"
#include "tests/engine/weights/test_checkpoint.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

Model LoadPacked(const std::filesystem::path& folder, std::optional<QuantizeTo> target,
                 Device& device) {
  const ModelConfig config = Must(ReadModelConfig(folder, {.quantize = target}));
  return Must(LoadModel(config.program, config.quantization, Must(OpenWeights(folder)), device));
}

// Makes every 16th output of each layer's norms four times as large, and the columns that they meet
// a quarter as large. The BF16 model computes the same, but now looks more like a trained one.
void AddLargeChannels(const std::filesystem::path& folder) {
  TestTensors tensors = ReadTensors(folder);
  for (auto& [name, tensor] : tensors) {
    const auto has = [&name = name](const char* part) { return absl::StrContains(name, part); };
    const bool follows_norm = has("layers") && tensor.shape.size() > 1 && !has("o_proj") &&
                              !has("down_proj") && !has(".w2.") && !has("output_linear");
    if (!follows_norm && !has("layernorm")) continue;
    auto* const data = reinterpret_cast<std::byte*>(tensor.bytes.data());
    for (int64_t i = 0; i < std::ssize(tensor.bytes) / 2; i += 16) {
      const float value = ReadFloat(ElementType::kBf16, data, i);
      WriteFloat(ElementType::kBf16, data, i, follows_norm ? value / 4 : value * 4);
    }
  }
  WriteTensors(folder, tensors);
}

// Returns the root mean square of the change in the logits, over that of the logits.
double ChangeInLogits(const std::filesystem::path& plain, const std::filesystem::path& to_pack,
                      QuantizeTo target) {
  std::vector<Token> tokens(24);
  std::iota(tokens.begin(), tokens.end(), 3);
  const auto device = NewReferenceDevice();
  const std::vector<float> wanted =
      ReferenceLogitsOfSequence(LoadPacked(plain, std::nullopt, *device), tokens);
  const std::vector<float> got =
      ReferenceLogitsOfSequence(LoadPacked(to_pack, target, *device), tokens);
  double changes = 0, squares = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    changes += std::pow(got[i] - wanted[i], 2);
    squares += std::pow(wanted[i], 2);
  }
  return std::sqrt(changes / squares);
}

// Random weights bear rounding badly, and some tokens change experts, so the limits are wide.
TEST(PackedOnLoadTest, LogitsStayNearThoseOf16Bits) {
  for (const std::string name : {"qwen2", "qwen3_moe", "qwen3_moe_fused", "mixtral", "granite",
                                 "granitemoe", "granitemoehybrid", "granitemoehybrid_dense"}) {
    const ModelCopy copy(name);
    AddLargeChannels(copy.path());
    const double fp8 = ChangeInLogits(TinyModel(name), copy.path(), QuantizeTo::kFp8);
    const double int4 = ChangeInLogits(TinyModel(name), copy.path(), QuantizeTo::kInt4);
    EXPECT_GT(fp8, 0) << name;
    EXPECT_LT(fp8, int4) << name;
    EXPECT_LT(fp8, 0.15) << name;
    EXPECT_LT(int4, 0.4) << name;
  }
}

// A router's near ties would hide what is tested here, so every token takes all the experts.
TEST(PackedOnLoadTest, EveryHybridFamilyKeepsItsLogits) {
  for (const std::string name : kHybridTinyModels) {
    const ModelCopy copy(name);
    copy.Patch("config.json", fmt::format(R"({{"num_experts_per_tok": {0}, "top_k_experts": {0}}})",
                                          name == "gpt_oss" ? 3 : 4));
    const double fp8 = ChangeInLogits(copy.path(), copy.path(), QuantizeTo::kFp8);
    EXPECT_GT(fp8, 0) << name;
    EXPECT_LT(fp8, 0.15) << name;
    EXPECT_LT(ChangeInLogits(copy.path(), copy.path(), QuantizeTo::kInt4), 0.4) << name;
  }
}

// Qwen3.5 stores a norm's scale less one, and the gate of its shared expert reads a norm's output.
TEST(PackedOnLoadTest, AFactorThatLeavesANormReachesAllThatReadsIt) {
  const ModelCopy copy("qwen3_5_moe");
  AddLargeChannels(copy.path());
  const auto products = [&](std::optional<QuantizeTo> target) {
    RecordingDevice device;
    LoadPacked(copy.path(), target, device);
    std::map<std::string, std::vector<float>> values;
    for (const Uploaded& upload : device.uploads) values[upload.weight.name()] = upload.Values();
    const std::string layer = "model.language_model.layers.0.";
    const std::vector<float>& scale = values.at(layer + "post_attention_layernorm.weight");
    std::vector<float> gate = values.at(layer + "mlp.shared_expert_gate.weight");
    for (size_t i = 0; i < gate.size(); ++i) gate[i] *= 1 + scale[i];
    return std::pair(scale, gate);
  };
  const auto [scale, gate] = products(std::nullopt);
  const auto [new_scale, new_gate] = products(QuantizeTo::kInt4);
  EXPECT_NE(new_scale, scale);
  for (size_t i = 0; i < gate.size(); ++i) EXPECT_NEAR(new_gate[i], gate[i], 1e-6) << i;
}

uint64_t HashOfPackedModels() {
  RecordingDevice device;
  for (const char* name : {"granitemoehybrid", "llama2", "mistral"}) {  // BF16, F16 and F32.
    LoadPacked(TinyModel(name), QuantizeTo::kFp8, device);
    LoadPacked(TinyModel(name), QuantizeTo::kInt4, device);
  }
  uint64_t hash = 0;
  for (const Uploaded& upload : device.uploads) {
    for (const auto* bytes : {&upload.data.values, &upload.data.scales}) {
      for (const std::byte byte : *bytes) hash = hash * 1000003 + static_cast<uint8_t>(byte);
    }
  }
  return hash;
}

// Caches are shared between machines on the promise that these bytes are the same everywhere.
TEST(PackedOnLoadTest, EveryInstructionSetGivesTheBytesOfThisVersion) {
  std::set<uint64_t> hashes;
  for (const int64_t simd : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(simd | HWY_EMU128 | HWY_SCALAR);
    hashes.insert(HashOfPackedModels());
  }
  hwy::SetSupportedTargetsForTest(0);
  ASSERT_EQ(kQuantizerVersion, 1);
  EXPECT_EQ(hashes, std::set<uint64_t>{5796679691305954105U}) << "Raise kQuantizerVersion.";
}

}  // namespace
}  // namespace rekindle
