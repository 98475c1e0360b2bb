// Tests the configs of the families that keep a window or a state.
#include <gtest/gtest.h>

#include <array>
#include <string>
#include <vector>

#include "engine/models/model_config.h"
#include "tests/engine/models/model_copy.h"
#include "tests/support/status_matchers.h"

namespace rekindle {
namespace {

StatusOr<ModelConfig> ReadHybrid(std::string_view name, std::string_view patch) {
  const ModelCopy model(name);
  model.Patch("config.json", patch);
  std::filesystem::remove(model / "generation_config.json");
  return ReadModelConfig(model.path());
}

TEST(HybridConfigTest, RefusesByName) {
  const std::vector<std::array<const char*, 3>> cases = {
      {"qwen3_5", R"({"text_config": {"layer_types": ["indexed_attention", "full_attention"]}})",
       "text_config.layer_types is not supported; indexed_attention is not"},
      {"qwen3_5_moe", R"({"layer_types": ["linear_attention", "linear_attention"]})",
       "at least one layer must be full_attention"},
      {"qwen3_5_moe", R"({"layer_types": ["full_attention"]})", "must list 2 layers"},
      {"qwen3_5_moe", R"({"attn_output_gate": false})", "attn_output_gate = false is not"},
      {"qwen3_5_moe", R"({"output_gate_type": "sigmoid"})", "output_gate_type"},
      {"qwen3_5_moe", R"({"mlp_only_layers": [0]})", "mlp_only_layers is not"},
      {"qwen3_5_moe", R"({"norm_topk_prob": false})", "norm_topk_prob = false is not"},
      {"qwen3_5_moe", R"({"linear_conv_kernel_dim": 9})", "linear_conv_kernel_dim = 9 must"},
      {"qwen3_5_moe", R"({"linear_num_key_heads": 3})", "linear_num_key_heads = 3 must divide"},
      {"qwen3_5_moe", R"({"per_layer_config": {"0": {"head_dim": 32}}})", "per_layer_config is"},
      {"gpt_oss", R"({"layer_types": ["chunked_attention", "full_attention"]})", "chunked_atten"},
      {"gpt_oss", R"({"quantization_config": {"quant_method": "fp8"}})",
       "gate_up_proj is quantised to FP8, but only quant_method mxfp4"},
      {"gemma4", R"({"text_config": {"hidden_size_per_layer_input": 256}})",
       "text_config.hidden_size_per_layer_input = 256 is not"},
      {"gemma4", R"({"text_config": {"num_kv_shared_layers": 1}})", "num_kv_shared_layers = 1"},
      {"gemma4", R"({"quantization_config": {"quant_method": "modelopt", "quant_algo": "NVFP4"}})",
       R"(quant_algo = "NVFP4" is not)"},
      {"gemma4", R"({"text_config": {"per_layer_config": {"0": {"head_dim": 32}}}})",
       "all layers of a type must be alike"},
      {"gemma4_moe", R"({"per_layer_config": {"2": {}}})", "is not the number of a layer"},
      {"gemma4_moe", R"({"per_layer_config": {"0": {"sliding_window": 9}}})",
       "per_layer_config.0.sliding_window = 9 is not"},
      {"gemma4_moe", R"({"use_bidirectional_attention": "all"})", "use_bidirectional_attention"},
      {"gemma4_moe", R"({"is_causal": false})", "is_causal = false is not"},
      {"gemma4_moe", R"({"attn_logit_softcapping": 50})", "attn_logit_softcapping = 50 is not"},
      {"gemma4_moe", R"({"rope_parameters": {"sliding_attention": {"rope_type": "yarn"}}})",
       R"(sliding_attention.rope_type = "yarn" is not)"},
      {"gemma4_moe", R"({"rope_parameters": {"sliding_attention": {"factor": 2}}})",
       "sliding_attention.factor = 2 is not"},
      {"nemotron_h", R"({"hybrid_override_pattern": "M*G"})", "hybrid_override_pattern"},
      {"nemotron_h", R"({"hybrid_override_pattern": "ME"})", "it needs attention"},
      {"nemotron_h", R"({"n_group": 2})", "n_group = 2 is not"},
      {"nemotron_h", R"({"n_shared_experts": 2})", "n_shared_experts = 2 is not"},
      {"nemotron_h", R"({"sliding_window": 64})", "sliding_window = 64 is not"},
      {"nemotron_h", R"({"mlp_hidden_act": "silu"})", "mlp_hidden_act"},
      {"nemotron_h", R"({"time_step_limit": [2, 1]})", "time_step_limit must be the least"},
      {"nemotron_h", R"({"time_step_limit": [0, "NaN"]})", "must be a list of numbers"},
      {"nemotron_h_latent", R"({"layers_block_type": ["attention", "gdn"]})", "gdn is not"}};
  for (const auto& [name, patch, message] : cases) {
    EXPECT_TRUE(FailsWith(ReadHybrid(name, patch), message)) << patch;
  }
}

TEST(HybridConfigTest, EachSpellingOfAConfigGivesTheSameProgram) {
  const std::vector<std::array<const char*, 2>> cases = {
      {"gemma4", R"({"text_config": {"global_head_dim": null, "num_global_key_value_heads": null,
                     "per_layer_config": {"02": {"head_dim": 128, "num_key_value_heads": 1}}}})"},
      {"gemma4_moe", R"({"rope_parameters": null, "layer_types": null})"},
      {"gpt_oss", R"({"layer_types": null})"},
      {"qwen3_5", R"({"text_config": {"layer_types": null, "full_attention_interval": 2}})"},
      {"qwen3_5", R"({"tie_word_embeddings": null})"},
      {"qwen3_5", R"({"text_config": {"tie_word_embeddings": false}})"},
      {"nemotron_h", R"({"hybrid_override_pattern": null, "num_hidden_layers": null,
                         "layers_block_type": ["mamba", "attention", "moe", "mlp"]})"},
      {"nemotron_h", R"({"time_step_limit": [0, {"__float__": "Infinity"}]})"},
      {"nemotron_h", R"({"n_groups": 4, "mamba_n_groups": 2, "time_step_limit": null})"}};
  for (const auto& [name, patch] : cases) {
    EXPECT_TRUE(Must(ReadHybrid(name, patch)).identity == Must(ReadHybrid(name, "{}")).identity)
        << patch;
  }
}

TEST(HybridConfigTest, ReadsEndTokensAndQuantisationFromTheTextPartToo) {
  const ModelConfig config = Must(ReadHybrid("qwen3_5", R"({"eos_token_id": [7],
      "text_config": {"quantization_config": {"quant_method": "fp8"}}})"));
  EXPECT_EQ(config.end_tokens, (std::vector{2, 7}));
  EXPECT_EQ(QuantizationName(config.quantization), "FP8");
}

}  // namespace
}  // namespace rekindle
