// Tests the names and shapes under which the families with windows or states ship their tensors.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <string>

#include "absl/strings/str_replace.h"
#include "engine/models/model_config.h"
#include "tests/engine/models/model_copy.h"
#include "tests/engine/weights/test_checkpoint.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

auto LoadEdited(std::string_view model, const std::function<void(TestTensors&)>& edit) {
  const ModelCopy copy(model);
  TestTensors tensors = ReadTensors(copy.path());
  edit(tensors);
  WriteTensors(copy.path(), tensors);
  return LoadValues(copy.path());
}

TEST(TensorNamesTest, TheBodyHasItsPublishedNameOrThatInMemory) {
  for (const auto& [model, published] : {std::pair{"qwen3_5", "model.language_model."},
                                         {"gemma4", "model.language_model."},
                                         {"nemotron_h", "backbone."}}) {
    const auto rename = [published = published](TestTensors& tensors) {
      for (const auto& [name, tensor] : std::exchange(tensors, {})) {
        tensors[absl::StrReplaceAll(name, {{published, "model."}})] = tensor;
      }
    };
    EXPECT_TRUE(Must(LoadEdited(model, rename)) == Must(LoadValues(TinyModel(model)))) << model;
  }
}

TEST(TensorNamesTest, OnlyThePartsForMediaAndFurtherTokensAreSkipped) {
  const auto load_with = [](const std::string& name) {
    return LoadEdited("gemma4", [&](TestTensors& tensors) {
      tensors[name] = {"F64", {1}, "12345678"};
    });
  };
  for (const char* name :
       {"model.audio_tower.a", "model.embed_audio.a", "model.visual.a", "mtp.a"}) {
    EXPECT_TRUE(IsOk(load_with(name))) << name;
  }
  for (const std::string name : {"model.language_model.layers.2.self_attn.v_proj.weight",
                                 "model.language_model.embed_tokens_per_layer.weight",
                                 "model.norm.weight", "model.visualizer.a"}) {
    EXPECT_TRUE(FailsWith(load_with(name), name + " has no place"));
  }
}

TEST(TensorNamesTest, NamesATensorOfTheWrongShape) {
  const auto load = [](const char* model, const char* name, std::vector<int64_t> shape) {
    return LoadEdited(model, [&](TestTensors& tensors) { tensors.at(name).shape = shape; });
  };
  EXPECT_TRUE(FailsWith(load("nemotron_h", "backbone.layers.0.mixer.conv1d.weight", {4, 128, 4}),
                        "has shape [4, 128, 4], but config.json implies [512, 1, 4]"));
  EXPECT_TRUE(FailsWith(load("gpt_oss", "model.layers.0.mlp.experts.gate_up_proj", {3, 128, 64}),
                        "config.json implies [3, 64, 128]"));
  EXPECT_TRUE(FailsWith(load("gpt_oss", "model.layers.0.mlp.experts.gate_up_proj_bias", {384}),
                        "config.json implies [3, 128]"));
  EXPECT_TRUE(FailsWith(load("qwen3_5_moe", "model.layers.0.self_attn.q_proj.weight", {128, 64}),
                        "config.json implies [256, 64]"));
}

TEST(TensorNamesTest, AListOfPlainModulesMayGiveTheBodyEitherName) {
  for (const auto& [model, body, module] :
       {std::tuple{"qwen3_5_moe", "model.language_model", "layers.0.self_attn.o_proj"},
        {"qwen3_5_moe", "model", "layers.0.self_attn.o_proj"},
        {"nemotron_h", "backbone", "layers.0.mixer.out_proj"},
        {"nemotron_h", "model", "layers.0.mixer.out_proj"}}) {
    const ModelCopy copy(model);
    copy.Patch("config.json", fmt::format(R"({{"quantization_config": {{"quant_method": "modelopt",
        "quant_algo": "FP8", "ignore": ["{}.{}*"]}}}})",
                                          body, module));
    const Program program = Must(ReadModelConfig(copy.path())).program;
    for (const Weight& weight : program.weights) {
      if (weight.role != WeightRole::kMatrix) continue;
      EXPECT_EQ(weight.encoding == Encoding{}, weight.name().find(module) != std::string::npos)
          << body << " " << weight.name();
    }
  }
}

// Qwen3.5-397B has this many experts, and its FP8 checkpoint lists hundreds of modules by name.
TEST(TensorNamesTest, ALongListFitsTheBudgetOfTheLargestModel) {
  std::vector<std::string> names;
  for (size_t size = 1; size < 60; ++size) names.push_back(std::string(size, 'x'));
  const ModelCopy copy("qwen3_5_moe");
  copy.Patch("config.json", fmt::format(R"({{"num_hidden_layers": 60, "layer_types": null,
      "num_experts": 512, "quantization_config": {{"quant_method": "fp8",
      "modules_to_not_convert": ["model.language_model.embed_tokens", "{}"]}}}})",
                                        fmt::join(names, R"(", ")")));
  EXPECT_TRUE(IsOk(ReadModelConfig(copy.path())));
}

}  // namespace
}  // namespace rekindle
