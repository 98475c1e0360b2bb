// IBM's three Granite families are Llama with four scales. They differ in their MLPs.
#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "engine/models/decoder_config.h"
#include "engine/models/families/families.h"

namespace rekindle {
namespace {

DecoderConfig ReadGraniteConfig(const JsonFields& json) {
  DecoderConfig config =
      ReadDecoderConfig(json, {.context_tokens = 2048, .reads_attention_bias = true});
  const auto scale = [&](const std::string& key) {
    return json.Number(key, 1e-6, 1e6).value_or(1);
  };
  config.embedding_scale = static_cast<float>(scale("embedding_multiplier"));
  config.addend_scale = static_cast<float>(scale("residual_multiplier"));
  config.logits_scale = static_cast<float>(1 / scale("logits_scaling"));
  // This multiplier takes the place of 1 / sqrt(head_size).
  config.attention_scale =
      static_cast<float>(scale("attention_multiplier") * std::sqrt(config.head_size));
  return config;
}

// Each of these tensors holds all the experts of its layer.
ValueId GraniteExperts(const JsonFields& json, const Scope& layer, ValueId in,
                       std::optional<ValueId> shared) {
  const Scope moe = layer / "block_sparse_moe";
  const ExpertCounts experts = ReadExpertCounts(json, "num_local_experts");
  const ExpertModules modules = {
      .count = experts.count,
      .chosen = experts.chosen,
      .router = "router.layer",
      .gate_up = {{"input_linear", 2 * RequiredWidth(json, "intermediate_size")}},
      .down = "output_linear",
      .experts_in_memory = moe.FullName("experts"),
      .router_in_memory = moe.FullName("router")};
  return moe.Experts(modules, in, shared);
}

}  // namespace

Architecture BuildGranite(const JsonFields& json) {
  const DecoderConfig config = ReadGraniteConfig(json);
  return DenseDecoder(config, RequiredWidth(json, "intermediate_size"));
}

Architecture BuildGraniteMoe(const JsonFields& json) {
  return Decoder(ReadGraniteConfig(json), [&](const Scope& layer, int /*index*/, ValueId in) {
    return GraniteExperts(json, layer, in, std::nullopt);
  });
}

Architecture BuildGraniteMoeHybrid(const JsonFields& json) {
  // A config that lists no types has Mamba in every layer.
  json.Require("layer_types");
  const std::vector<std::string> types = json.Strings("layer_types");
  if (std::ranges::any_of(types, [](const std::string& type) {
        return type != "attention" && type != "full_attention";
      })) {
    json.RefuseUnsupported("layer_types", "every layer must be attention, and not Mamba");
  }
  DecoderConfig config = ReadGraniteConfig(json);
  if (std::ssize(types) != config.layers) {
    json.Reject("layer_types", fmt::format("must list {} layers", config.layers));
  }
  if (json.String("position_embedding_type") != "rope") {
    // Such a model ignores its RoPE settings. A frequency of zero rotates nothing.
    std::ranges::fill(config.rope.frequencies, 0.0F);
    config.rope.attention_scale = 1;
  }

  json.Require("num_local_experts");
  const bool has_experts = json.Int("num_local_experts", 0, kMaxExperts).value_or(0) > 0;
  const int shared_width = RequiredWidth(json, "shared_intermediate_size");
  return Decoder(config, [&](const Scope& layer, int /*index*/, ValueId in) {
    const Scope mlp = layer / "shared_mlp";
    const ValueId gated = mlp.GatedLinear({{"input_linear", 2 * shared_width}}, in);
    const ValueId shared = mlp.Linear({{"output_linear", config.hidden}}, gated);
    return has_experts ? GraniteExperts(json, layer, in, shared) : shared;
  });
}

}  // namespace rekindle
