// Damages, or harmlessly changes, the checkpoints that the formats' own tools wrote.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <functional>

#include "tests/engine/models/model_copy.h"
#include "tests/engine/weights/test_checkpoint.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

constexpr uint16_t kHalfInfinity = 0x7c00;
constexpr uint16_t kBf16Nan = 0x7fc0;

std::string InLayer(std::string_view name) { return fmt::format("model.layers.0.{}", name); }

auto LoadChanged(const char* name, const std::function<void(TestTensors&)>& change,
                 std::string_view config_patch = "{}") {
  const ModelCopy model(QuantizedModel(name).native());
  TestTensors tensors = ReadTensors(model.path());
  change(tensors);
  WriteTensors(model.path(), tensors);
  model.Patch("config.json", config_patch);
  return LoadValues(model.path());
}

Status LoadWithSettings(const char* name, std::string_view settings) {
  return LoadChanged(
             name, [](TestTensors&) {}, fmt::format(R"({{"quantization_config": {}}})", settings))
      .status();
}

template <typename T>
testing::AssertionResult RefusesValue(const char* name, const char* tensor, size_t index, T value,
                                      std::string_view problem) {
  return FailsWith(
      LoadChanged(name,
                  [&](TestTensors& tensors) { tensors.at(InLayer(tensor)).Set(index, value); }),
      fmt::format("model.safetensors: {} {}", InLayer(tensor), problem));
}

// Returns the tensors of one projection that are needed to decode it.
std::vector<std::string> NeededTensors(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : ReadTensors(folder)) {
    const bool is_optional = name.ends_with("input_scale") || name.ends_with("weight_shape") ||
                             (name.ends_with("g_idx") && !folder.native().ends_with("act-order"));
    const bool is_chosen = name.find("experts") == std::string::npos
                               ? name.find("mlp.up_proj") != std::string::npos ||
                                     name.find("in_proj_qkv") != std::string::npos ||
                                     name.find("mixer.in_proj") != std::string::npos
                               : name.find("s.3.up_proj") != std::string::npos ||
                                     name.find("gate_up") != std::string::npos;
    if (is_chosen && !is_optional) names.push_back(name);
  }
  return names;
}

TEST(ChangedCheckpointTest, NamesAnyTensorThatIsMissingOrHasAnotherShapeOrType) {
  const std::vector<std::function<void(TestTensor&)>> damages = {
      [](TestTensor& tensor) { tensor.type = "F8_E5M2"; },
      [](TestTensor& tensor) { tensor.bytes.pop_back(); },
      [](TestTensor& tensor) {
        if (tensor.shape.empty()) tensor.shape = {1};
        tensor.shape.back() *= 2;
        tensor.bytes += tensor.bytes;
      },
  };
  for (const auto& entry : std::filesystem::directory_iterator(QuantizedModel(""))) {
    const ModelCopy model(entry.path().native());
    const TestTensors whole = ReadTensors(model.path());
    const std::vector<std::string> needed = NeededTensors(entry.path());
    EXPECT_GE(needed.size(), 2) << entry.path();
    for (const std::string& name : needed) {
      SCOPED_TRACE(entry.path());
      for (size_t kind = 0; kind <= damages.size(); ++kind) {
        TestTensors tensors = whole;
        kind < damages.size() ? damages[kind](tensors.at(name)) : void(tensors.erase(name));
        WriteTensors(model.path(), tensors);
        RecordingDevice device;
        EXPECT_TRUE(FailsWith(LoadFolder(model.path(), device), name));
        EXPECT_TRUE(device.uploads.empty());
      }
    }
  }
}

TEST(ChangedCheckpointTest, NamesATensorWithAnImpossibleValue) {
  constexpr std::string_view kNotFinite = "has a scale that is not finite";
  EXPECT_TRUE(
      RefusesValue<uint8_t>("fp8-block", "self_attn.v_proj.weight", 8191, 0xff, "has a value"));
  EXPECT_TRUE(RefusesValue<uint8_t>("ct-fp8", "mlp.down_proj.weight", 3, 0x7f, "has a value"));
  EXPECT_TRUE(RefusesValue("fp8-block", "mlp.up_proj.weight_scale_inv", 1, kBf16Nan, kNotFinite));
  EXPECT_TRUE(RefusesValue("modelopt-fp8", "mlp.up_proj.weight_scale", 0, INFINITY, kNotFinite));
  EXPECT_TRUE(RefusesValue("awq", "mlp.up_proj.scales", 383, kHalfInfinity, kNotFinite));
  EXPECT_TRUE(RefusesValue<uint8_t>("ct-mxfp4", "mlp.up_proj.weight_scale", 9, 255, kNotFinite));
  EXPECT_TRUE(RefusesValue<uint8_t>("mxfp4-experts", "mlp.experts.down_proj_scales", 1000, 255,
                                    kNotFinite));
  EXPECT_TRUE(
      RefusesValue<int64_t>("ct-w4a16", "mlp.up_proj.weight_shape", 1, 127, "holds [192, 127]"));
  EXPECT_TRUE(RefusesValue<uint8_t>("gptq-experts", "self_attn.k_proj.qzeros", 5, 0x78,
                                    "has the zero point 9, but config.json implies 8"));
}

TEST(ChangedCheckpointTest, NamesGroupIndicesThatAreNoPartition) {
  for (const int32_t group : {-1, 4, INT32_MAX}) {
    EXPECT_TRUE(RefusesValue("gptq", "mlp.up_proj.g_idx", 7, group, "puts input 7 into group"));
  }
  EXPECT_TRUE(RefusesValue("gptq", "mlp.up_proj.g_idx", 127, 0, "puts input 127 into group 0"));
}

TEST(ChangedCheckpointTest, NamesWhereTensorsAndSettingsDisagree) {
  EXPECT_TRUE(FailsWith(LoadWithSettings("awq", R"({"group_size": 32})"),
                        "q_proj.scales has shape [2, 128], but config.json implies [4, 128]"));
  EXPECT_TRUE(FailsWith(LoadWithSettings("awq", R"({"group_size": 128})"),
                        "down_proj.weight has 192 columns, which the INT4 group size of 128 does"));
  EXPECT_TRUE(FailsWith(LoadWithSettings("awq", R"({"zero_point": false})"), "has the zero point"));
  EXPECT_TRUE(FailsWith(LoadWithSettings("awq", R"({"quant_method": "gptq", "sym": false})"),
                        "q_proj.qweight has shape [128, 16], but config.json implies [16, 128]"));
  EXPECT_TRUE(
      FailsWith(LoadWithSettings("fp8-block", R"({"weight_block_size": [64, 128]})"),
                "q_proj.weight_scale_inv has shape [1, 1], but config.json implies [2, 1]"));
  for (const char* name : {"fp8-block", "awq", "ct-w4a16", "ct-w8a8"}) {
    EXPECT_TRUE(FailsWith(LoadWithSettings(name, "null"),
                          ".weight is stored quantised, but config.json has no"));
  }
  EXPECT_TRUE(FailsWith(
      LoadWithSettings("ct-w4a16-experts",
                       R"({"config_groups": {"group_0": {"weights": {"symmetric": true}}}})"),
      "weight_zero_point has no place"));
  EXPECT_TRUE(FailsWith(LoadWithSettings("ct-mixed", R"({"config_groups": {"group_2": null}})"),
                        "gate_proj.weight is quantised, but the quantization_config does not say"));
}

TEST(ChangedCheckpointTest, NamesWhereGptqsVersionsDisagree) {
  EXPECT_TRUE(FailsWith(LoadWithSettings("gptq-v2-act-order",
                                         R"({"checkpoint_format": "gptq", "format": "gptq_v2"})"),
                        R"(format = "gptq_v2" contradicts checkpoint_format)"));
  EXPECT_TRUE(FailsWith(
      LoadWithSettings("gptq-v2-act-order", R"({"checkpoint_format": null, "format": null})"),
      "quantize_config.json gives the format as gptq_v2"));
  const ModelCopy symmetric(QuantizedModel("gptq-experts").native());
  std::filesystem::remove(symmetric / "quantize_config.json");
  symmetric.Patch("config.json",
                  R"({"quantization_config": {"checkpoint_format": "gptq_v2", "format": null}})");
  EXPECT_TRUE(FailsWith(LoadValues(symmetric.path()), "qzeros has the zero point 7"));
}

TEST(ChangedCheckpointTest, NamesAPlainTensorThatIsNotFinite) {
  // These bits are NaN both as BF16 and as F16.
  constexpr std::string_view kNotFinite = "has a value that is not finite";
  EXPECT_TRUE(RefusesValue("awq", "input_layernorm.weight", 5, kBf16Nan, kNotFinite));
  EXPECT_TRUE(RefusesValue("awq-experts", "mlp.gate.weight", 77, kBf16Nan, kNotFinite));
}

TEST(ChangedCheckpointTest, TheTensorsDecideWhetherAModuleIsQuantised) {
  // One config lists a quantised module as plain, and the others no longer list a plain one.
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"awq", R"({"modules_to_not_convert": ["k_proj"]})"},
      {"ct-fp8", R"({"ignore": null})"},
      {"gptq", R"({"dynamic": {"-:.*down_proj.*": null}})"},
  };
  for (const auto& [name, settings] : cases) {
    const std::string patch = fmt::format(R"({{"quantization_config": {}}})", settings);
    EXPECT_TRUE(Must(LoadChanged(
                    name, [](TestTensors&) {}, patch)) == Must(LoadValues(QuantizedModel(name))))
        << name;
  }
}

TEST(ChangedCheckpointTest, AutoRoundsOwnConfigMayStandForAwqsLayout) {
  constexpr std::string_view kPatch = R"({"quantization_config": {"quant_method": "auto-round",
      "packing_format": "auto_round:auto_awq", "version": null, "zero_point": null}})";
  const auto keep = [](TestTensors&) {};
  EXPECT_TRUE(Must(LoadChanged("awq", keep, kPatch)) == Must(LoadValues(QuantizedModel("awq"))));
}

TEST(ChangedCheckpointTest, AnExtraTensorIsRefusedUnlessItCannotMatter) {
  const auto load_with = [](const char* name, const char* type, std::string_view bytes) {
    return LoadChanged("ct-w4a16", [&](TestTensors& tensors) {
      tensors[InLayer(name)] = {type, {1}, std::string(bytes)};
    });
  };
  const std::string zeros(4, '\0');
  EXPECT_TRUE(IsOk(load_with("self_attn.k_scale", "F32", "1234")));
  EXPECT_TRUE(IsOk(load_with("mlp.up_proj.bias", "F32", zeros)));
  EXPECT_TRUE(IsOk(load_with("mlp.up_proj.weight_zero_point", "I8", zeros.substr(3))));
  EXPECT_TRUE(FailsWith(load_with("mlp.up_proj.bias", "F32", "1234"), "bias has no place"));
  EXPECT_TRUE(FailsWith(load_with("mlp.up_proj.weight_zero_point", "I32", zeros), "has no place"));
  EXPECT_TRUE(FailsWith(load_with("mlp.up_proj.pre_quant_scale", "F32", "1234"), "has no place"));
  EXPECT_TRUE(
      FailsWith(load_with("mlp.up_proj.weight_global_scale", "F32", "1234"), "has no place"));
}

TEST(ChangedCheckpointTest, OlderCheckpointsDeclareTheirFormatInAFileOfItsOwn) {
  constexpr std::string_view kUndeclared = R"({"quantization_config": null})";
  const ModelCopy awq(QuantizedModel("awq").native());
  awq.Patch("config.json", kUndeclared);
  WriteFile(awq / "quant_config.json", R"({"w_bit": 4, "q_group_size": 64, "version": "GEMM"})");
  EXPECT_TRUE(Must(LoadValues(awq.path())) == Must(LoadValues(QuantizedModel("awq"))));

  const ModelCopy gptq(QuantizedModel("gptq-v2-act-order").native());
  gptq.Patch("config.json", kUndeclared);
  EXPECT_TRUE(Must(LoadValues(gptq.path())) ==
              Must(LoadValues(QuantizedModel("gptq-v2-act-order"))));
  WriteFile(gptq / "quantize_config.json", "{");
  EXPECT_TRUE(FailsWith(LoadValues(gptq.path()), "quantize_config.json: not valid JSON"));
}

}  // namespace
}  // namespace rekindle
