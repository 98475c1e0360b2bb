#include "engine/models/example_hybrid.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <variant>
#include <vector>

#include "engine/models/families/families.h"

namespace rekindle {
namespace {

nlohmann::json CommonFields(const HybridShape& shape, const std::string& first_layers) {
  std::vector<std::string> types(shape.layers, first_layers);
  types.emplace_back("full_attention");
  return {{"num_hidden_layers", types.size()},
          {"layer_types", types},
          {"hidden_size", shape.hidden},
          {"intermediate_size", shape.intermediate},
          {"moe_intermediate_size", shape.intermediate},
          {"vocab_size", shape.vocab},
          {"num_attention_heads", shape.heads},
          {"num_key_value_heads", shape.kv_heads},
          {"head_dim", shape.head_size},
          {"num_experts_per_tok", shape.chosen_experts}};
}

nlohmann::json Qwen35Fields(const HybridShape& shape) {
  nlohmann::json config = CommonFields(shape, "linear_attention");
  config.update({{"linear_num_value_heads", shape.state.heads},
                 {"linear_num_key_heads", shape.state.key_heads},
                 {"linear_key_head_dim", shape.state.key_size},
                 {"linear_value_head_dim", shape.state.value_size},
                 {"linear_conv_kernel_dim", shape.state.conv_taps},
                 {"partial_rotary_factor", shape.head_size % 64 == 0 ? 0.25 : 1},
                 {"num_experts", shape.experts},
                 {"shared_expert_intermediate_size", shape.intermediate}});
  return config;
}

// The limit is low enough for random weights to reach it.
nlohmann::json GptOssFields(const HybridShape& shape) {
  nlohmann::json config = CommonFields(shape, "sliding_attention");
  config.update({{"sliding_window", shape.window_tokens},
                 {"num_local_experts", shape.experts},
                 {"swiglu_limit", 1},
                 {"rope_parameters", {{"rope_type", "yarn"}, {"factor", 2}}}});
  return config;
}

nlohmann::json Gemma4Fields(const HybridShape& shape) {
  nlohmann::json config = CommonFields(shape, "sliding_attention");
  const nlohmann::json proportional = {
      {"rope_type", "proportional"}, {"rope_theta", 1e6}, {"partial_rotary_factor", 0.25}};
  config.update(
      {{"sliding_window", shape.window_tokens},
       {"num_key_value_heads", shape.window_kv_heads},
       {"head_dim", shape.window_head_size},
       {"num_global_key_value_heads", shape.kv_heads},
       {"global_head_dim", shape.head_size},
       {"attention_k_eq_v", true},
       {"hidden_size_per_layer_input", 0},
       {"final_logit_softcapping", 3},
       {"enable_moe_block", shape.family == HybridFamily::kGemma4Moe},
       {"num_experts", shape.experts},
       {"top_k_experts", shape.chosen_experts},
       {"rope_parameters",
        {{"full_attention", proportional}, {"sliding_attention", {{"rope_theta", 1e4}}}}}});
  return config;
}

nlohmann::json NemotronFields(const HybridShape& shape) {
  nlohmann::json config = CommonFields(shape, "");
  config.erase("layer_types");
  const bool is_latent = shape.family == HybridFamily::kNemotronHLatent;
  const std::string mamba(shape.layers, 'M');
  const std::string mixers = is_latent ? "*E" + mamba : mamba + "E*-";
  config.update({{"hybrid_override_pattern", mixers},
                 {"num_hidden_layers", mixers.size()},
                 {"mamba_num_heads", shape.state.heads},
                 {"n_groups", shape.state.key_heads},
                 {"ssm_state_size", shape.state.key_size},
                 {"mamba_head_dim", shape.state.value_size},
                 {"conv_kernel", shape.state.conv_taps},
                 {"n_routed_experts", shape.experts},
                 {"routed_scaling_factor", 1.5},
                 {"moe_shared_expert_intermediate_size", shape.intermediate}});
  if (is_latent) config["moe_latent_size"] = shape.intermediate;
  return config;
}

Program BuildHybrid(const HybridShape& shape) {
  const auto build = [](auto family, const nlohmann::json& config) {
    const JsonFields json = JsonFields::Parse(config.dump(), "the example").value();
    Program program = family(json).program;
    REKINDLE_CHECK(json.status().ok());
    return program;
  };
  switch (shape.family) {
    case HybridFamily::kQwen35:
      return build(BuildQwen35, Qwen35Fields(shape));
    case HybridFamily::kQwen35Moe:
      return build(BuildQwen35Moe, Qwen35Fields(shape));
    case HybridFamily::kGptOss:
      return build(BuildGptOss, GptOssFields(shape));
    case HybridFamily::kGemma4:
    case HybridFamily::kGemma4Moe:
      return build(BuildGemma4, Gemma4Fields(shape));
    default:
      return build(BuildNemotronH, NemotronFields(shape));
  }
}

}  // namespace

Program HybridProgram(const HybridShape& shape) {
  Program program = BuildHybrid(shape);
  program.kv.set_type(shape.kv_type);
  // Gemma's trained norms keep its scores small. With random norms, one key would take all of the
  // attention, and the others could be wrong unnoticed.
  for (Op& op : program.ops) {
    if (auto* attention = std::get_if<op::Attention>(&op)) {
      attention->scale = std::min(attention->scale, 1.5F);
    }
  }
  for (Weight& weight : program.weights) {
    if (weight.role != WeightRole::kMatrix && weight.role != WeightRole::kGateUp) continue;
    weight.encoding = shape.matrices;
    weight.encoding.group_columns = std::min(weight.encoding.group_columns, weight.columns);
  }
  return program;
}

}  // namespace rekindle
