// Gemma 4. Most layers attend through a window, and the rest have larger heads and their own RoPE.
// The output of each attention and MLP is normalised before it is added. Experts, if there are any,
// run beside a dense MLP.
#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "engine/models/decoder_config.h"
#include "engine/models/families/families.h"
#include "engine/models/rope.h"

namespace rekindle {
namespace {

constexpr Activation kGemmaActivation = {Activation::Kind::kGelu};

void RefuseOtherGemmas(const JsonFields& json) {
  RequireChoice(json, "hidden_activation", "gelu_pytorch_tanh");
  RequireChoice(json, "use_bidirectional_attention", "vision");
  RequireCount(json, "hidden_size_per_layer_input", 0, 256);
  RequireCount(json, "num_kv_shared_layers", 0, 0);
  for (const char* key : {"attn_logit_softcapping", "rope_scaling"}) {
    if (json.Has(key)) json.RefuseUnsupported(key, "only null is");
  }
}

// Returns the shape of each layer's attention. The published configs give that of the full layers
// in fields of their own. Transformers 5 saves it for each layer, in per_layer_config.
std::vector<KvGroup> ReadGemmaHeads(const JsonFields& json, const DecoderConfig& config,
                                    const std::vector<std::string>& types) {
  const KvGroup usual = {
      .heads = config.heads, .kv_heads = config.kv_heads, .head_size = config.head_size};
  std::vector<KvGroup> shapes(config.layers, usual);
  if (!json.Has("per_layer_config")) {
    KvGroup full = usual;
    full.head_size = ReadHeadSize(json, "global_head_dim", 512);
    if (json.Bool("attention_k_eq_v").value_or(false)) {
      full.kv_heads =
          ReadSharedHeads(json, "num_global_key_value_heads", full.heads, full.kv_heads);
    }
    for (int index = 0; index < config.layers; ++index) {
      if (types[index] == "full_attention") shapes[index] = full;
    }
  }
  const JsonFields layers = json.Object("per_layer_config");
  for (const std::string& number : layers.Keys()) {
    size_t index = 0;
    if (!absl::SimpleAtoi(number, &index) || index >= shapes.size()) {
      layers.Reject(number, "is not the number of a layer");
      continue;
    }
    const JsonFields layer = layers.Object(number);
    RequireKeysAmong(layer, {"head_dim", "num_key_value_heads"});
    shapes[index].head_size = ReadHeadSize(layer, "head_dim", usual.head_size);
    shapes[index].kv_heads =
        ReadSharedHeads(layer, "num_key_value_heads", usual.heads, usual.kv_heads);
  }
  return shapes;
}

// The proportional type turns only the fastest rotations, and leaves the others still.
std::vector<float> GemmaFrequencies(const JsonFields& json, const std::string& type,
                                    int head_size) {
  const bool is_full = type == "full_attention";
  double theta = is_full ? 1e6 : 1e4;
  double share = is_full ? 0.25 : 1;
  double factor = 1;
  if (json.Has("rope_parameters")) {
    const JsonFields rope = json.Object("rope_parameters").Object(type);
    if (rope.String("rope_type") == "proportional") {
      RequireKeysAmong(rope, {"rope_type", "rope_theta", "partial_rotary_factor", "factor"});
    } else {
      RequireChoice(rope, "rope_type", "default");
      RequireKeysAmong(rope, {"rope_type", "rope_theta"});
    }
    rope.Require("rope_theta");
    theta = rope.Number("rope_theta", 1, 1e30).value_or(1);
    share = rope.Number("partial_rotary_factor", 0, 1).value_or(1);
    factor = rope.Number("factor", 1, 1e9).value_or(1);
  }
  std::vector<float> frequencies = RopeFrequencies(head_size, theta, LinearScaling{factor});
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
  const auto [json, tied] = FindTextPart(whole);
  RefuseOtherGemmas(json);
  const DecoderConfig config =
      ReadDecoderShape(json, {.kv_heads = 4, .head_size = 256, .reads_per_layer_config = true});
  const bool has_bias = json.Bool("attention_bias").value_or(false);
  const bool shares_keys = json.Bool("attention_k_eq_v").value_or(false);
  std::vector<std::string> types = ReadLayerTypes(
      json, "layer_types", {"sliding_attention", "full_attention"}, config.layers, 6);
  types.back() = "full_attention";  // Transformers overrides the config here.

  Program program;
  program.vocab = config.vocab;
  KvLayout& kv = program.kv;
  const std::vector<KvGroup> shapes = ReadGemmaHeads(json, config, types);
  kv.full = shapes.back();
  const auto sliding = std::ranges::find(types, "sliding_attention");
  kv.window = sliding == types.end() ? kv.full : shapes[sliding - types.begin()];
  kv.window.window_tokens = json.Int("sliding_window", 1, kMaxContext).value_or(512);
  program.rope_frequencies = {GemmaFrequencies(json, "full_attention", kv.full.head_size),
                              GemmaFrequencies(json, "sliding_attention", kv.window.head_size)};

  const Scope root(program);
  const Scope model = root / kTextModule;
  const int hidden = config.hidden;
  const float epsilon = config.norm_epsilon;
  Residual x = model.Embed("embed_tokens", hidden, std::sqrt(static_cast<float>(hidden)), 1);
  for (int index = 0; index < config.layers; ++index) {
    const Scope layer = model / "layers" / index;
    const bool is_full = types[index] == "full_attention";
    const CacheGroup group = is_full ? CacheGroup::kFull : CacheGroup::kWindow;
    if (shapes[index].head_size != kv[group].head_size ||
        shapes[index].kv_heads != kv[group].kv_heads) {
      json.RefuseUnsupported("per_layer_config", "all layers of a type must be alike");
    }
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
  root.Logits("lm_head", model.Norm("norm", x, epsilon), tied.value_or(true), 1,
              static_cast<float>(json.Number("final_logit_softcapping", 1e-3, 1e6).value_or(0)));
  return ArchitectureOf(std::move(program),
                        json.Int("max_position_embeddings", 1, kMaxContext).value_or(131072));
}

}  // namespace rekindle
