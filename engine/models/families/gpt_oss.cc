// OpenAI's gpt-oss. Every other layer attends through a window, each head has a sink, and the
// experts have biases and a clamped activation.
#include <string>
#include <utility>
#include <vector>

#include "engine/models/decoder_config.h"
#include "engine/models/families/families.h"
#include "engine/models/rope_config.h"

namespace rekindle {
namespace {

// Each tensor holds all the experts of its layer, and the outputs of the gate and the up alternate.
ValueId GptOssExperts(const JsonFields& json, const Scope& mlp, ValueId in) {
  const auto [count, chosen] = ReadExpertCounts(json, "num_local_experts");
  const int width = RequiredWidth(json, "intermediate_size");
  const ExpertModules modules = {
      .count = count,
      .chosen = chosen,
      .router = "router",
      .gate_up = {{"experts.gate_up_proj", width, 1, 0}, {"experts.gate_up_proj", width, 1, 1}},
      .down = "experts.down_proj",
      .experts_in_memory = mlp.FullName("experts"),
      .router_in_memory = mlp.FullName("router"),
      .activation = {Activation::Kind::kClampedSilu,
                     static_cast<float>(json.Number("swiglu_alpha", 0, 1e6).value_or(1.702)),
                     static_cast<float>(json.Number("swiglu_limit", 0, 1e30).value_or(7))}};
  const ValueId scores = mlp.Scores({{"router", count}}, in, /*has_bias=*/true);
  const std::string bias = "experts.gate_up_proj_bias";
  return mlp.Experts(
      modules,
      op::Experts{.in = in,
                  .routing = mlp.Route({.scores = scores, .top_k = chosen}),
                  .gate_up_bias = mlp.AddVector({{bias, width, 1, 0}, {bias, width, 1, 1}}, count),
                  .down_bias = mlp.AddVector({{"experts.down_proj_bias", mlp.Width(in)}}, count)});
}

// The experts' matrices are parameters of their own, and not the weights of linear modules.
void UseBareTensors(Program& program) {
  for (Weight& weight : program.weights) {
    if (weight.experts == 0 || weight.role == WeightRole::kVector) continue;
    const std::string name = std::exchange(weight.fused_name, "");
    for (WeightPart& part : weight.parts) {
      part.name = name;
      part.is_transposed = true;
    }
  }
}

}  // namespace

Architecture BuildGptOss(const JsonFields& json) {
  const DecoderConfig config =
      ReadDecoderShape(json, {.kv_heads = 8, .head_size = 64, .norm_epsilon = 1e-5});
  // Without RoPE settings, transformers would assume a scaling.
  if (!json.Has("rope_parameters")) json.Require("rope_scaling");
  const int context = json.Int("max_position_embeddings", 1, kMaxContext).value_or(131072);
  const RopeConfig rope = ReadRopeConfig(json, config.head_size, context, 150000);
  const bool has_bias = json.Bool("attention_bias").value_or(true);
  const std::vector<std::string> types = ReadLayerTypes(
      json, "layer_types", {"sliding_attention", "full_attention"}, config.layers, 2);

  Program program;
  program.vocab = config.vocab;
  program.kv.window = program.kv.full = {
      .heads = config.heads, .kv_heads = config.kv_heads, .head_size = config.head_size};
  program.kv.window.window_tokens = json.Int("sliding_window", 1, kMaxContext).value_or(128);
  program.rope_frequencies = {rope.frequencies};

  const Scope root(program);
  const Scope model = root / "model";
  const float epsilon = config.norm_epsilon;
  Residual x = model.Embed("embed_tokens", config.hidden, 1, 1);
  for (int index = 0; index < config.layers; ++index) {
    const Scope layer = model / "layers" / index;
    const Scope attention = layer / "self_attn";
    const AttentionOptions options = {
        .scale = rope.attention_scale,
        .group = types[index] == "full_attention" ? CacheGroup::kFull : CacheGroup::kWindow,
        .sinks = attention.PreciseVector("sinks", config.heads)};
    const ValueId in = layer.Norm("input_layernorm", x, epsilon);
    x += GroupedQueryAttention(attention, in, options, has_bias, has_bias);
    x += GptOssExperts(json, layer / "mlp", layer.Norm("post_attention_layernorm", x, epsilon));
  }
  root.Logits("lm_head", model.Norm("norm", x, epsilon), config.tied_embeddings, 1);
  UseBareTensors(program);
  return ArchitectureOf(std::move(program), rope.context_tokens);
}

}  // namespace rekindle
