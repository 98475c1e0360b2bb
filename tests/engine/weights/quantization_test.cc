#include "engine/weights/quantization.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <random>
#include <regex>
#include <set>

#include "engine/models/example_program.h"
#include "engine/models/model_config.h"
#include "engine/weights/formats/module_patterns.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

StatusOr<Quantization> ParseSettings(std::string_view settings,
                                     std::optional<QuantizeTo> on_load = std::nullopt) {
  const std::string config = fmt::format(R"({{"quantization_config": {}}})", settings);
  return ReadQuantization(Must(JsonFields::Parse(config, "config.json")), "folder", on_load);
}

std::string WithWeights(std::string_view weights, std::string_view more = "") {
  return fmt::format(R"({{"quant_method": "compressed-tensors", {}
      "config_groups": {{"g": {{"targets": ["Linear"], "weights": {}}}}}}})",
                     more, weights);
}

Program SmallProgram(int layers = 2, int experts = 0) {
  return ExampleProgram({.layers = layers,
                         .hidden = 128,
                         .intermediate = experts == 0 ? 128 : 0,
                         .heads = 2,
                         .kv_heads = 1,
                         .head_size = 64,
                         .vocab = 64,
                         .experts = experts,
                         .chosen_experts = experts == 0 ? 0 : 1,
                         .expert_width = experts == 0 ? 0 : 128});
}

// Returns one character for each matrix: the bits of its codes, or "-".
StatusOr<std::string> PredictedBits(std::string_view settings, Program program = SmallProgram()) {
  ASSIGN_OR_RETURN(const Quantization quantization, ParseSettings(settings));
  RETURN_IF_ERROR(AssignEncodings(quantization, program));
  std::string bits;
  for (const Weight& weight : program.weights) {
    if (weight.role != WeightRole::kVector)
      bits += "-8844"[static_cast<int>(weight.encoding.format)];
  }
  return bits;
}

TEST(QuantizationTest, RefusesByNameWhatItDoesNotImplement) {
  const std::vector<std::pair<std::string, const char*>> cases = {
      {R"({"quant_method": "bitsandbytes"})", R"(quant_method = "bitsandbytes" is not supported)"},
      {R"({"load_in_4bit": true})", "quantization_config.quant_method is missing"},
      {"7", "quantization_config = 7 must be an object"},
      {R"({"quant_method": "fp8", "fmt": "e5m2"})", R"(fmt = "e5m2" is not)"},
      {R"({"quant_method": "fp8", "expert_dtype": "fp4"})", "expert_dtype"},
      {R"({"quant_method": "fp8", "weight_block_size": [128]})", "weight_block_size must be"},
      {R"({"quant_method": "fp8", "weight_block_size": [0, 128]})", "weight_block_size must be"},
      {R"({"quant_method": "fp8", "weight_block_size": [128, 48]})", "needs multiples of 32"},
      {R"({"quant_method": "fp8", "modules_to_not_convert": ["("]})", "has the pattern ("},
      {R"({"quant_method": "modelopt", "quant_algo": "NVFP4"})", R"(quant_algo = "NVFP4" is not)"},
      {R"({"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION",
           "quantized_layers": {"lm_head": {"quant_algo": "NVFP4"}}})",
       "lm_head.quant_algo"},
      {R"({"quant_method": "awq", "version": "gemv"})", R"(version = "gemv" is not)"},
      {R"({"quant_method": "awq", "bits": 8})", "bits = 8 is not"},
      {R"({"quant_method": "awq", "group_size": 0})", "group_size = 0 must be"},
      {R"({"quant_method": "awq", "group_size": 96})", "q_proj.weight has 128 columns, which"},
      {R"({"quant_method": "gptq"})", "bits is missing"},
      {R"({"quant_method": "gptq", "bits": 3})", "bits = 3 is not"},
      {R"({"quant_method": "gptq", "bits": 16})", "bits = 16 is not"},
      {R"({"quant_method": "gptq", "bits": 8, "sym": false})", "sym = false is not"},
      {R"({"quant_method": "gptq", "bits": 4, "format": "marlin"})", R"(format = "marlin")"},
      {R"({"quant_method": "gptq", "bits": 4, "pack_dtype": "int8"})", "pack_dtype"},
      {R"({"quant_method": "gptq", "bits": 4, "rotation": "hadamard"})", "rotation"},
      {R"({"quant_method": "gptq", "bits": 4, "dynamic": {"a": {"bits": 2}}})", "a.bits = 2"},
      {R"({"quant_method": "auto-round"})", "packing_format is missing"},
      {R"({"quant_method": "auto-round", "packing_format": "auto_round", "data_type": "mx_fp"})",
       "data_type"},
      {R"({"quant_method": "compressed-tensors"})", "config_groups is missing"},
      {WithWeights(R"({"num_bits": 2})"), "g.weights.num_bits = 2 is not"},
      {WithWeights(R"({"type": "codebook"})"), "g.weights.type"},
      {WithWeights(R"({"symmetric": false})"), "g.weights.symmetric"},
      {WithWeights(R"({"strategy": "group"})"), "g.weights.group_size does not fit"},
      {WithWeights(R"({"strategy": "tensor_group", "group_size": 16})"), "g.weights.strategy"},
      {WithWeights(R"({"type": "float", "num_bits": 4, "group_size": 16})"), "must be MXFP4"},
      {WithWeights(R"({"sub_block_structure": [2, 2]})"), "g.weights.sub_block_structure"},
      {WithWeights("{}", R"("format": "nvfp4-pack-quantized",)"), "nvfp4-pack-quantized"},
      {WithWeights("{}", R"("sparsity_config": {"format": "sparse-24-bitmask"},)"), "sparsity"},
      {WithWeights("{}", R"("transform_config": {"config_groups": {}},)"), "transform_config"},
  };
  for (const auto& [settings, message] : cases) {
    EXPECT_TRUE(FailsWith(PredictedBits(settings), message)) << settings;
  }
}

// The matrices are the embeddings, then qkv, o, gate_up and down for each layer, and the logits.
TEST(QuantizationTest, EachFormatMatchesNamesInItsOwnWay) {
  const std::vector<std::pair<std::string, const char*>> cases = {
      {R"({"quant_method": "fp8", "modules_to_not_convert": ["gate", "model.layers.0.mlp.gate"]})",
       "-88888888-"},
      {R"({"quant_method": "fp8", "modules_to_not_convert": ["model.layers.1", "o_proj"]})",
       "-8-88-----"},
      {R"({"quant_method": "fp8", "ignored_layers": ["model.layers.*.self_attn"]})", "---88--88-"},
      {R"({"quant_method": "modelopt", "quant_algo": "FP8", "ignore": ["*.0.mlp*"]})",
       "-88--88888"},
      {R"({"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION",
           "quantized_layers": {"model.layers.1.mlp": {"quant_algo": "FP8"}}})",
       "-------88-"},
      {R"({"quant_method": "gptq", "bits": 4, "lm_head": true,
           "dynamic": {"+:.*\\.1\\.": {"bits": 8}, "-:.*down": {}, "-:o_proj": {}}})",
       "-444-888-4"},
      {R"({"quant_method": "auto-round", "packing_format": "auto_round", "extra_config":
           {"o_pro[j]": {"bits": 8}, "model.layers.1.self_attn.o_proj": {"bits": 16}}})",
       "-48444-44-"},
      {WithWeights("{}", R"("ignore": ["re:o_proj", "re:.*down_proj$", "model.layers.1"],)"),
       "-888-888-8"},
  };
  for (const auto& [settings, bits] : cases) {
    EXPECT_EQ(Must(PredictedBits(settings)), bits) << settings;
  }
}

TEST(QuantizationTest, ExpertsThatReorderTheirInputsAreSizedAsPacked) {
  EXPECT_EQ(Must(PredictedBits(R"({"quant_method": "gptq", "bits": 4, "group_size": 32,
                                   "desc_act": true})",
                               SmallProgram(1, 4))),
            "-44-44-");
}

TEST(QuantizationTest, AConfigMayNameEveryModuleOfALargeModel) {
  const Program program = SmallProgram(48, 128);
  std::string rules;
  for (const Weight& weight : program.weights) {
    for (int expert = 0; expert < weight.experts && weight.role == WeightRole::kMatrix; ++expert) {
      std::string name = weight.name().substr(0, weight.name().rfind('.'));
      name.replace(name.find(kExpertPlaceholder), kExpertPlaceholder.size(),
                   std::to_string(expert));
      rules += R"("+:.*)";
      for (const char letter : name) rules += letter == '.' ? R"(\\.)" : std::string(1, letter);
      rules += R"(.*": {"bits": 8},)";
    }
  }
  const std::string bits = Must(PredictedBits(
      fmt::format(R"({{"quant_method": "gptq", "bits": 4, "dynamic": {{{} "-:x": {{}}}}}})", rules),
      program));
  EXPECT_EQ(std::ranges::count(bits, '8'), 48);
}

TEST(QuantizationTest, TheFlagMustAgreeWithAQuantisedCheckpoint) {
  constexpr std::string_view kAwq = R"({"quant_method": "awq"})";
  const Quantization same = Must(ParseSettings(kAwq, QuantizeTo::kInt4));
  EXPECT_EQ(same.on_load, std::nullopt);
  EXPECT_EQ(QuantizationIdentity(same), QuantizationIdentity(Must(ParseSettings(kAwq))));
  EXPECT_TRUE(FailsWith(ParseSettings(kAwq, QuantizeTo::kFp8), "is already quantised, as AWQ"));
}

TEST(QuantizationTest, TheIdentityCoversWhatChangesTheValuesAndNothingElse) {
  const auto identity = [](std::string_view more) {
    return QuantizationIdentity(
        Must(ParseSettings(fmt::format(R"({{"quant_method": "gptq", "bits": 4{}}})", more))));
  };
  EXPECT_EQ(QuantizationIdentity({}), "");
  EXPECT_EQ(identity(""), identity(R"(, "damp_percent": 0.1)"));
  const std::set<std::string> identities = {"",
                                            identity(""),
                                            identity(R"(, "checkpoint_format": "gptq_v2")"),
                                            identity(R"(, "dynamic": {"a": {"bits": 8}})"),
                                            QuantizationIdentity({.on_load = QuantizeTo::kFp8}),
                                            QuantizationIdentity({.on_load = QuantizeTo::kInt4})};
  EXPECT_EQ(identities.size(), 6);
}

TEST(QuantizationTest, PredictsThePublishedFp8Checkpoints) {
  const char* data = std::getenv("REKINDLE_TEST_DATA");
  const std::filesystem::path configs = std::filesystem::path(data ? data : "") / "configs";
  if (!exists(configs)) GTEST_SKIP() << "REKINDLE_TEST_DATA has no folder of real configs";
  for (const char* name : {"Qwen3-32B", "Qwen3-30B-A3B", "Qwen3-235B-A22B"}) {
    const TempFolder folder;
    copy(configs / fmt::format("Qwen--{}-FP8.json", name), folder.path() / "config.json");
    const ModelConfig config = Must(ReadModelConfig(folder.path()));
    for (const Weight& weight : config.program.weights) {
      const bool is_packed =
          weight.role == WeightRole::kMatrix || weight.role == WeightRole::kGateUp;
      ASSERT_EQ(weight.encoding, (is_packed ? Encoding{WeightFormat::kFp8, 128} : Encoding{}))
          << weight.name();
    }
  }
}

TEST(ModulePatternsTest, BacktrackingEndsWithTheBudget) {
  using From = ModulePatterns::From;
  ModulePatterns patterns;
  ASSERT_TRUE(
      IsOk(patterns.AddRegex(R"((.*.*)*(?<=!))", From::kAnywhere, ModulePatterns::To::kEnd, 0)));
  MatchBudget budget = {100'000};
  EXPECT_TRUE(
      FailsWith(patterns.FirstMatch("model.layers.0.self_attn.q_proj", budget), "takes too long"));
  EXPECT_GT(budget.steps, -100);
  EXPECT_TRUE(FailsWith(patterns.FirstMatch("", budget), "takes too long"));
}

TEST(ModulePatternsTest, LimitsTheNumberAndTheSizeOfRegularExpressions) {
  ModulePatterns patterns;
  const auto add = [&](std::string_view regex) {
    return patterns.AddRegex(regex, ModulePatterns::From::kStart, ModulePatterns::To::kEnd, 0);
  };
  EXPECT_TRUE(FailsWith(add(std::string(65, '(') + std::string(65, ')')), "more than 64 groups"));
  for (int count = 0; count < 1024; ++count) ASSERT_TRUE(IsOk(add("a+")));
  EXPECT_TRUE(FailsWith(add("a+"), "at most 1024"));
  EXPECT_TRUE(IsOk(add(R"(.*plain\.text)")));
}

TEST(ModulePatternsTest, AgreesWithTheStandardLibraryOnRandomPatterns) {
  using From = ModulePatterns::From;
  using To = ModulePatterns::To;
  std::mt19937 random(1);
  const auto words = [&](std::vector<const char*> choices, int most) {
    std::string text;
    for (int left = static_cast<int>(random() % most); left >= 0; --left) {
      text += choices[random() % choices.size()];
    }
    return text;
  };
  for (int round = 0; round < 200; ++round) {
    ModulePatterns patterns;
    std::vector<std::regex> expected;
    for (int number = 0; number < 4; ++number) {
      const std::string regex =
          words({"", "", "^", ".*"}, 1) +
          words({"a", "b", "ab", "\\.", "\\.", ".", "[ab]", "a|b", "\\.*"}, 3) +
          words({"", "", "$", ".*", ".*$"}, 1);
      const From from = random() % 2 == 0 ? From::kStart : From::kAnywhere;
      const To to = random() % 2 == 0 ? To::kEnd : To::kAnywhere;
      ASSERT_TRUE(IsOk(patterns.AddRegex(regex, from, to, number))) << regex;
      expected.emplace_back(fmt::format("{}(?:{}){}", from == From::kStart ? "^" : "", regex,
                                        to == To::kEnd ? "$" : ""));
    }
    for (int trial = 0; trial < 10; ++trial) {
      const std::string name = words({"a", "b", "."}, 6);
      const auto first = std::ranges::find_if(
          expected, [&](const std::regex& each) { return std::regex_search(name, each); });
      MatchBudget budget;
      ASSERT_EQ(Must(patterns.FirstMatch(name, budget)),
                first == expected.end() ? ModulePatterns::kNoMatch : first - expected.begin())
          << "round " << round << ", " << name;
    }
  }
}

}  // namespace
}  // namespace rekindle
