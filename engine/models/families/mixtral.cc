// Mixtral is Mistral with experts in every layer.
#include "engine/models/decoder_config.h"
#include "engine/models/families/families.h"

namespace rekindle {

Architecture BuildMixtral(const JsonFields& json) {
  DecoderConfig config = ReadDecoderConfig(
      json, {.context_tokens = 131072, .kv_heads = 8, .norm_epsilon = 1e-5, .rope_theta = 1e6});
  config.window = ReadWindow(json, std::nullopt);
  const ExpertCounts experts = ReadExpertCounts(json, "num_local_experts");
  const int width = RequiredWidth(json, "intermediate_size");
  return Decoder(config, [&](const Scope& layer, int /*index*/, ValueId in) {
    const ExpertModules modules = {
        .count = experts.count,
        .chosen = experts.chosen,
        .router = "gate",
        .gate_up = {{"experts.{expert}.w1", width}, {"experts.{expert}.w3", width}},
        .down = "experts.{expert}.w2",
        .experts_in_memory = layer.FullName("mlp.experts"),
        .router_in_memory = layer.FullName("mlp.gate")};
    return (layer / "block_sparse_moe").Experts(modules, in);
  });
}

}  // namespace rekindle
