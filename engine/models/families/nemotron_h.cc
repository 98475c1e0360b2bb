// NVIDIA's Nemotron-H. A layer is one norm and one mixer: Mamba-2, attention without RoPE, an MLP
// or experts. The MLPs have no gate.
#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/models/decoder_config.h"
#include "engine/models/families/families.h"

namespace rekindle {
namespace {

constexpr Activation kNemotronActivation = {Activation::Kind::kSquaredRelu};

void RefuseOtherNemotrons(const JsonFields& json) {
  RequireChoice(json, "mlp_hidden_act", "relu2");
  RequireChoice(json, "mamba_hidden_act", "silu");
  RequireFlag(json, "mlp_bias", false);
  RequireFlag(json, "attention_bias", false);
  if (json.Has("sliding_window")) json.RefuseUnsupported("sliding_window", "only null is");
}

// Some settings have a second name, which transformers reads first.
std::string KeyInUse(const JsonFields& json, const char* key, const char* second_name) {
  return json.Has(second_name) ? second_name : key;
}

// Returns a letter for each layer, as hybrid_override_pattern has them.
std::string ReadMixers(const JsonFields& json) {
  const std::map<std::string, char> letters = {{"mamba", 'M'},     {"linear_attention", 'M'},
                                               {"attention", '*'}, {"full_attention", '*'},
                                               {"moe", 'E'},       {"mlp", '-'}};
  const std::string list_key = KeyInUse(json, "layers_block_type", "layer_types");
  const bool is_list = json.Has(list_key);
  const std::string key = is_list ? list_key : "hybrid_override_pattern";
  json.Require(key);
  std::string mixers = is_list ? "" : json.String(key).value_or("");
  for (const std::string& type : json.Strings(list_key)) {
    if (letters.contains(type)) {
      mixers += letters.at(type);
    } else {
      json.RefuseUnsupported(key, fmt::format("{} is not mamba, attention, moe or mlp", type));
    }
  }
  if (mixers.find_first_not_of("M*E-") != std::string::npos) {
    json.RefuseUnsupported(key, "only the layers M, *, E and - are");
  } else if (mixers.find('*') == std::string::npos || mixers.size() > kMaxCount) {
    json.RefuseUnsupported(key,
                           fmt::format("it needs attention, and at most {} layers", kMaxCount));
  } else {
    return mixers;
  }
  return "*";
}

StateGroup ReadMambaShape(const JsonFields& json) {
  const int heads = json.Int("mamba_num_heads", 1, kMaxCount).value_or(128);
  return {
      .heads = heads,
      .key_heads = ReadSharedHeads(json, KeyInUse(json, "n_groups", "mamba_n_groups"), heads, 8),
      .key_size = ReadHeadSize(json, "ssm_state_size", 128),
      .value_size = ReadHeadSize(json, "mamba_head_dim", 64),
      .conv_taps =
          json.Int(KeyInUse(json, "conv_kernel", "mamba_d_conv"), 2, kMaxConvTaps).value_or(4)};
}

std::pair<float, float> ReadStepLimits(const JsonFields& json) {
  const std::string key = KeyInUse(json, "time_step_limit", "mamba_dt_limit");
  const std::vector<double> limits = json.Numbers(key);
  if (limits.size() == 2 && limits[0] >= 0 && limits[0] <= std::min(limits[1], 1e30)) {
    return {limits[0], limits[1] > 1e30 ? INFINITY : limits[1]};
  }
  if (json.Has(key)) json.Reject(key, "must be the least and the greatest step");
  return {0, INFINITY};
}

// The projection gives the output's gate, then the convolution's input, then each head's step.
ValueId Mamba2(const JsonFields& json, const Scope& mixer, ValueId in, float epsilon) {
  StateGroup& state = mixer.kv().state;
  const int layer = state.layers++;
  const int channels = state.conv_channels();
  const int width = state.value_width();
  const bool has_bias = json.Bool("use_bias").value_or(false);
  const ValueId projected =
      mixer.Linear({{"in_proj", width + channels + state.heads}}, in, has_bias);
  op::Conv conv = {.in = projected,
                   .first_column = width,
                   .state_layer = layer,
                   .taps = mixer.PreciseVector("conv1d.weight", channels * state.conv_taps),
                   .out = mixer.AddValue(ValueKind::kResult, channels)};
  if (json.Bool(KeyInUse(json, "use_conv_bias", "mamba_conv_bias")).value_or(true)) {
    conv.bias = mixer.PreciseVector("conv1d.bias", channels);
  }
  const auto [least_step, greatest_step] = ReadStepLimits(json);
  const ValueId mixed =
      mixer.Append(op::StateSpace{.vkq = mixer.Append(conv),
                                  .steps = projected,
                                  .first_step_column = width + channels,
                                  .state_layer = layer,
                                  .log_rates = mixer.PreciseVector("A_log", state.heads),
                                  .step_bias = mixer.PreciseVector("dt_bias", state.heads),
                                  .skip = mixer.PreciseVector("D", state.heads),
                                  .least_step = least_step,
                                  .greatest_step = greatest_step,
                                  .out = mixer.AddValue(ValueKind::kResult, width)});
  const ValueId normed =
      mixer.Append(op::GatedNorm{.in = mixed,
                                 .gate = projected,
                                 .run_columns = width / state.key_heads,
                                 .gates_first = true,
                                 .scale = mixer.PreciseVector("norm.weight", width),
                                 .epsilon = epsilon,
                                 .out = mixer.AddValue(ValueKind::kOperand, width)});
  return mixer.Linear({{"out_proj", mixer.Width(in)}}, normed, has_bias);
}

ValueId NemotronMlp(const Scope& mlp, ValueId in, int width) {
  const ValueId squared = mlp.GatedLinear({{"up_proj", width}}, in, kNemotronActivation);
  return mlp.Linear({{"down_proj", mlp.Width(in)}}, squared);
}

ValueId NemotronExperts(const JsonFields& json, const Scope& mixer, ValueId in) {
  RequireCount(json, "n_group", 1, 1);
  RequireCount(json, "n_shared_experts", 1, 1);
  const auto [count, chosen] = ReadExpertCounts(json, "n_routed_experts");
  const ValueId shared = NemotronMlp(mixer / "shared_experts", in,
                                     RequiredWidth(json, "moe_shared_expert_intermediate_size"));
  const ValueId routing =
      mixer.Route({.scores = mixer.Scores({{"gate", count}}, in),
                   .top_k = chosen,
                   .renormalizes = json.Bool("norm_topk_prob").value_or(true),
                   .sigmoid_bias = mixer.PreciseVector("gate.e_score_correction_bias", count),
                   .share_scale = static_cast<float>(
                       json.Number("routed_scaling_factor", 1e-6, 1e6).value_or(1))});
  ExpertModules modules =
      GatedMlpExperts(mixer, count, chosen, RequiredWidth(json, "moe_intermediate_size"));
  modules.gate_up.erase(modules.gate_up.begin());
  modules.activation = kNemotronActivation;
  const std::optional<int> latent = json.Int("moe_latent_size", 1, kMaxWidth);
  if (!latent) {
    return mixer.Experts(modules, op::Experts{.in = in, .routing = routing, .shared = shared});
  }

  // The experts work in a narrower space.
  const auto operand = [&](ValueId result) {
    return mixer.Append(
        op::Sum{.first = result, .out = mixer.AddValue(ValueKind::kOperand, *latent)});
  };
  const ValueId narrow = operand(mixer.Linear({{"fc1_latent_proj", *latent}}, in));
  const ValueId sparse = mixer.Experts(modules, op::Experts{.in = narrow, .routing = routing});
  const ValueId wide = mixer.Linear({{"fc2_latent_proj", mixer.Width(in)}}, operand(sparse));
  return mixer.Append(op::Sum{
      .first = wide, .second = shared, .out = mixer.AddValue(ValueKind::kResult, mixer.Width(in))});
}

}  // namespace

Architecture BuildNemotronH(const JsonFields& json) {
  RefuseOtherNemotrons(json);
  const std::string mixers = ReadMixers(json);
  const DecoderConfig config = ReadDecoderShape(
      json, {.kv_heads = 8, .head_size = 128, .layers = static_cast<int>(mixers.size())});
  const auto epsilon = static_cast<float>(json.Number("layer_norm_epsilon", 0, 1).value_or(1e-5));

  Program program;
  program.vocab = config.vocab;
  program.kv.full = {
      .heads = config.heads, .kv_heads = config.kv_heads, .head_size = config.head_size};
  program.kv.state = ReadMambaShape(json);
  program.rope_frequencies.emplace_back();

  const Scope root(program);
  const Scope model = root / "backbone";
  Residual x = model.Embed("embeddings", config.hidden, 1, 1);
  for (int index = 0; index < config.layers; ++index) {
    const Scope layer = model / "layers" / index;
    const Scope mixer = layer / "mixer";
    const ValueId in = layer.Norm("norm", x, epsilon);
    if (mixers[index] == 'M') x += Mamba2(json, mixer, in, epsilon);
    if (mixers[index] == '*') x += GroupedQueryAttention(mixer, in, {});
    if (mixers[index] == 'E') x += NemotronExperts(json, mixer, in);
    if (mixers[index] == '-') x += NemotronMlp(mixer, in, RequiredWidth(json, "intermediate_size"));
  }
  root.Logits("lm_head", model.Norm("norm_f", x, epsilon), config.tied_embeddings, 1);
  return ArchitectureOf(std::move(program),
                        json.Int("max_position_embeddings", 1, kMaxContext).value_or(4096));
}

}  // namespace rekindle
