// Gemma 4. Most layers attend through a window, and the rest have larger heads and their own RoPE.
// The output of each attention and MLP is normalised before it is added. Experts, if there are any,
// run beside a dense MLP.
#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "engine/models/decoder_config.h"
#include "engine/models/families/families.h"
#include "engine/models/rope.h"

namespace rekindle {
namespace {

constexpr Activation kGemmaActivation = {Activation::Kind::kGelu};

void RefuseOtherGemmas(const JsonFields& json) {
  RequireChoice(json, "hidden_activation", "gelu_pytorch_tanh");
  RequireChoice(json, "use_bidirectional_attention", "vision");
  if (json.Int("hidden_size_per_layer_input", 0, kMaxWidth).value_or(256) > 0) {
    json.RefuseUnsupported("hidden_size_per_layer_input", "only 0 is");
  }
  if (json.Int("num_kv_shared_layers", 0, kMaxCount).value_or(0) > 0) {
    json.RefuseUnsupported("num_kv_shared_layers", "only 0 is");
  }
  if (json.Has("per_layer_config")) {
    json.RefuseUnsupported("per_layer_config", "only global_head_dim is");
  }
}

// The proportional type turns only the fastest rotations, and leaves the others still.
std::vector<float> GemmaFrequencies(const JsonFields& json, const std::string& type,
                                    int head_size) {
  json.Require("rope_parameters");
  const JsonFields rope = json.Object("rope_parameters").Object(type);
  rope.Require("rope_theta");
  const double theta = rope.Number("rope_theta", 1, 1e30).value_or(1);
  if (rope.String("rope_type") != "proportional") {
    RequireChoice(rope, "rope_type", "default");
    return RopeFrequencies(head_size, theta);
  }
  std::vector<float> frequencies =
      RopeFrequencies(head_size, theta, LinearScaling{rope.Number("factor", 1, 1e9).value_or(1)});
  const double share = rope.Number("partial_rotary_factor", 0, 1).value_or(1);
  std::fill(frequencies.begin() + static_cast<int>(share * head_size / 2), frequencies.end(), 0.0F);
  return frequencies;
}

// The router and the experts each normalise the residual for themselves.
ValueId GemmaExperts(const JsonFields& json, const Scope& layer, Residual& x, ValueId dense,
                     float epsilon) {
  const int hidden = layer.Width(dense);
  const auto [count, chosen] = ReadExpertCounts(json, "num_experts", "top_k_experts");
  const Scope router = layer / "router";
  const ValueId scores =
      router.Scores({{"proj", count}}, router.Norm(router.Vector("scale", hidden), x, epsilon),
                    /*has_bias=*/false, 1 / std::sqrt(static_cast<float>(hidden)));
  const ValueId routing =
      router.Route({.scores = scores,
                    .top_k = chosen,
                    .expert_scales = router.PreciseVector("per_expert_scale", count)});
  ExpertModules modules =
      GatedMlpExperts(layer, count, chosen, RequiredWidth(json, "moe_intermediate_size"));
  modules.activation = kGemmaActivation;
  const ValueId in = layer.Norm("pre_feedforward_layernorm_2", x, epsilon);
  const ValueId sparse = layer.Experts(modules, op::Experts{.in = in, .routing = routing});
  return layer.Append(
      op::Sum{.first = dense,
              .first_norm = layer.Vector("post_feedforward_layernorm_1.weight", hidden),
              .second = sparse,
              .second_norm = layer.Vector("post_feedforward_layernorm_2.weight", hidden),
              .epsilon = epsilon,
              .out = layer.AddValue(ValueKind::kResult, hidden)});
}

}  // namespace

Architecture BuildGemma4(const JsonFields& whole) {
  const auto [json, module] = FindTextPart(whole);
  RefuseOtherGemmas(json);
  const DecoderConfig config = ReadDecoderShape(json, {.kv_heads = 4, .head_size = 256});
  const bool has_bias = json.Bool("attention_bias").value_or(false);
  const bool shares_keys = json.Bool("attention_k_eq_v").value_or(false);
  std::vector<std::string> types = ReadLayerTypes(
      json, "layer_types", {"sliding_attention", "full_attention"}, config.layers, 6);
  types.back() = "full_attention";  // Transformers overrides the config here.

  Program program;
  program.vocab = config.vocab;
  KvLayout& kv = program.kv;
  kv.window =
      kv.full = {.heads = config.heads, .kv_heads = config.kv_heads, .head_size = config.head_size};
  kv.window.window_tokens = json.Int("sliding_window", 1, kMaxContext).value_or(512);
  kv.full.head_size = ReadHeadSize(json, "global_head_dim", 512);
  if (shares_keys) {
    kv.full.kv_heads =
        ReadSharedHeads(json, "num_global_key_value_heads", config.heads, config.kv_heads);
  }
  program.rope_frequencies = {GemmaFrequencies(json, "full_attention", kv.full.head_size),
                              GemmaFrequencies(json, "sliding_attention", kv.window.head_size)};

  const Scope root(program);
  const Scope model = root / module;
  const int hidden = config.hidden;
  const float epsilon = config.norm_epsilon;
  Residual x = model.Embed("embed_tokens", hidden, std::sqrt(static_cast<float>(hidden)), 1);
  for (int index = 0; index < config.layers; ++index) {
    const Scope layer = model / "layers" / index;
    const bool is_full = types[index] == "full_attention";
    const CacheGroup group = is_full ? CacheGroup::kFull : CacheGroup::kWindow;
    // The scores are not divided by the root of the head's size.
    const AttentionOptions options = {.rope_frequencies = is_full ? 0 : 1,
                                      .scale = std::sqrt(static_cast<float>(kv[group].head_size)),
                                      .head_norm_epsilon = epsilon,
                                      .group = group,
                                      .values_from_keys = is_full && shares_keys,
                                      .normalizes_values = true};
    ValueId in = layer.Norm("input_layernorm", x, epsilon);
    ValueId out = GroupedQueryAttention(layer / "self_attn", in, options, has_bias, has_bias);
    x.Add(out, layer.Vector("post_attention_layernorm.weight", hidden), std::nullopt);

    in = layer.Norm("pre_feedforward_layernorm", x, epsilon);
    out = GatedMlp(layer / "mlp", in, RequiredWidth(json, "intermediate_size"), hidden,
                   kGemmaActivation);
    if (json.Bool("enable_moe_block").value_or(false)) {
      out = GemmaExperts(json, layer, x, out, epsilon);
    }
    const WeightId norm = layer.Vector("post_feedforward_layernorm.weight", hidden);
    x.Add(out, norm, layer.PreciseVector("layer_scalar", 1));
  }
  root.Logits("lm_head", model.Norm("norm", x, epsilon),
              whole.Bool("tie_word_embeddings").value_or(true), 1,
              static_cast<float>(json.Number("final_logit_softcapping", 1e-3, 1e6).value_or(0)));
  return ArchitectureOf(std::move(program),
                        json.Int("max_position_embeddings", 1, kMaxContext).value_or(131072));
}

}  // namespace rekindle
