// Qwen3.5, dense or with experts. Most layers mix tokens by the gated delta rule, and the rest by
// attention with a gate on its output. A norm's scale is stored as its difference from 1.
#include <string>
#include <utility>
#include <vector>

#include "engine/models/decoder_config.h"
#include "engine/models/families/families.h"
#include "engine/models/rope_config.h"

namespace rekindle {
namespace {

constexpr float kQwenScaleOffset = 1;

void RefuseOtherQwens(const JsonFields& json) {
  RequireChoice(json, "hidden_act", "silu");
  if (json.String("output_gate_type") != "silu") RequireChoice(json, "output_gate_type", "swish");
  RequireFlag(json, "attn_output_gate", true);
  RequireFlag(json, "norm_topk_prob", true);
  if (!json.IsEmpty("mlp_only_layers")) json.RefuseUnsupported("mlp_only_layers", "only [] is");
}

StateGroup ReadDeltaShape(const JsonFields& json) {
  const int heads = json.Int("linear_num_value_heads", 1, kMaxCount).value_or(32);
  return {.heads = heads,
          .key_heads = ReadSharedHeads(json, "linear_num_key_heads", heads, 16),
          .key_size = ReadHeadSize(json, "linear_key_head_dim", 128),
          .value_size = ReadHeadSize(json, "linear_value_head_dim", 128),
          .conv_taps = json.Int("linear_conv_kernel_dim", 2, kMaxConvTaps).value_or(4)};
}

ValueId GatedDeltaNet(const Scope& net, ValueId in, float epsilon) {
  StateGroup& state = net.kv().state;
  const int layer = state.layers++;
  const int channels = state.conv_channels();
  const int width = state.value_width();
  const ValueId projected = net.Linear({{"in_proj_qkv", channels}, {"in_proj_z", width}}, in);
  const ValueId gates = net.Scores({{"in_proj_b", state.heads}, {"in_proj_a", state.heads}}, in);
  const ValueId qkv =
      net.Append(op::Conv{.in = projected,
                          .state_layer = layer,
                          .taps = net.PreciseVector("conv1d.weight", channels * state.conv_taps),
                          .out = net.AddValue(ValueKind::kResult, channels)});
  const ValueId mixed =
      net.Append(op::DeltaRule{.qkv = qkv,
                               .gates = gates,
                               .state_layer = layer,
                               .log_rates = net.PreciseVector("A_log", state.heads),
                               .step_bias = net.PreciseVector("dt_bias", state.heads),
                               .out = net.AddValue(ValueKind::kResult, width)});
  const ValueId normed =
      net.Append(op::GatedNorm{.in = mixed,
                               .gate = projected,
                               .first_gate_column = channels,
                               .run_columns = state.value_size,
                               .scale = net.PreciseVector("norm.weight", state.value_size),
                               .epsilon = epsilon,
                               .out = net.AddValue(ValueKind::kOperand, width)});
  return net.Linear({{"out_proj", net.Width(in)}}, normed);
}

// In q_proj, each head's query is followed by the gate of its output.
ValueId GatedAttention(const Scope& attention, ValueId in, const DecoderConfig& config) {
  const int size = config.head_size;
  const int queries = config.heads * size;
  const int keys = config.kv_heads * size;
  const ValueId qkv = attention.Linear(
      {{"q_proj", queries, size, 0}, {"k_proj", keys}, {"v_proj", keys}}, in, config.qkv_bias);
  const ValueId mixed = attention.Attention(
      qkv, {.head_norm_epsilon = config.norm_epsilon, .scale_offset = kQwenScaleOffset});
  const ValueId gate = attention.Linear({{"q_proj", queries, size, 1}}, in, config.qkv_bias);
  attention.Append(op::SigmoidGate{.gate = gate, .value = mixed});
  return attention.Linear({{"o_proj", config.hidden}}, mixed, config.qkv_bias);
}

ValueId Qwen35Experts(const JsonFields& json, const Scope& mlp, ValueId in) {
  const int hidden = mlp.Width(in);
  const auto [count, chosen] = ReadExpertCounts(json, "num_experts");
  const ValueId shared = GatedMlp(mlp / "shared_expert", in,
                                  RequiredWidth(json, "shared_expert_intermediate_size"), hidden);
  const ValueId routing = mlp.Route({.scores = mlp.Scores({{"gate", count}}, in), .top_k = chosen});
  return mlp.Experts(
      GatedMlpExperts(mlp, count, chosen, RequiredWidth(json, "moe_intermediate_size")),
      op::Experts{.in = in,
                  .routing = routing,
                  .shared = shared,
                  .shared_gate = mlp.PreciseVector("shared_expert_gate.weight", hidden)});
}

Architecture Qwen35(const JsonFields& whole, bool has_experts) {
  const auto [json, tied] = FindTextPart(whole);
  RefuseOtherQwens(json);
  DecoderConfig config =
      ReadDecoderShape(json, {.kv_heads = has_experts ? 2 : 4, .head_size = 256});
  config.qkv_bias = json.Bool("attention_bias").value_or(false);
  const int context = json.Int("max_position_embeddings", 1, kMaxContext).value_or(32768);
  const RopeConfig rope = ReadRopeConfig(json, config.head_size, context, 10000, 0.25);
  const std::vector<std::string> types =
      ReadLayerTypes(json, "layer_types", {"linear_attention", "full_attention"}, config.layers,
                     json.Int("full_attention_interval", 1, kMaxCount).value_or(4));

  Program program;
  program.vocab = config.vocab;
  program.kv.full = {
      .heads = config.heads, .kv_heads = config.kv_heads, .head_size = config.head_size};
  program.kv.state = ReadDeltaShape(json);
  program.rope_frequencies = {rope.frequencies};

  const Scope root(program);
  const Scope model = root / kTextModule;
  const float epsilon = config.norm_epsilon;
  Residual x = model.Embed("embed_tokens", config.hidden, 1, 1);
  for (int index = 0; index < config.layers; ++index) {
    const Scope layer = model / "layers" / index;
    ValueId in = layer.Norm("input_layernorm", x, epsilon, kQwenScaleOffset);
    x += types[index] == "full_attention" ? GatedAttention(layer / "self_attn", in, config)
                                          : GatedDeltaNet(layer / "linear_attn", in, epsilon);
    in = layer.Norm("post_attention_layernorm", x, epsilon, kQwenScaleOffset);
    x += has_experts
             ? Qwen35Experts(json, layer / "mlp", in)
             : GatedMlp(layer / "mlp", in, RequiredWidth(json, "intermediate_size"), config.hidden);
  }
  if (program.kv.full.layers == 0) {
    json.RefuseUnsupported("layer_types", "at least one layer must be full_attention");
  }
  root.Logits("lm_head", model.Norm("norm", x, epsilon, kQwenScaleOffset), tied.value_or(false), 1);
  return ArchitectureOf(std::move(program), rope.context_tokens);
}

}  // namespace

Architecture BuildQwen35(const JsonFields& json) { return Qwen35(json, /*has_experts=*/false); }
Architecture BuildQwen35Moe(const JsonFields& json) { return Qwen35(json, /*has_experts=*/true); }

}  // namespace rekindle
