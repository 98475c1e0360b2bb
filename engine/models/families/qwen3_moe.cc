// Qwen3 with experts, in all layers or in some.
#include <cstdint>
#include <set>
#include <vector>

#include "engine/models/decoder_config.h"
#include "engine/models/families/families.h"

namespace rekindle {

Architecture BuildQwen3Moe(const JsonFields& json) {
  DecoderConfig config = ReadDecoderConfig(
      json, {.context_tokens = 32768, .kv_heads = 4, .reads_attention_bias = true});
  config.head_norms = true;
  if (json.Bool("use_sliding_window").value_or(false)) config.window = ReadWindow(json, 4096);

  // Transformers 5 saves the number of experts as num_local_experts.
  const ExpertCounts experts =
      ReadExpertCounts(json, json.Has("num_local_experts") ? "num_local_experts" : "num_experts");
  const int expert_width = RequiredWidth(json, "moe_intermediate_size");
  const bool renormalizes = json.Bool("norm_topk_prob").value_or(false);
  const int period = json.Int("decoder_sparse_step", 1, kMaxCount).value_or(1);
  const std::vector<int64_t> listed = json.Ints("mlp_only_layers");
  const std::set<int64_t> dense_layers(listed.begin(), listed.end());

  return Decoder(config, [&](const Scope& layer, int index, ValueId in) {
    const Scope mlp = layer / "mlp";
    if ((index + 1) % period != 0 || dense_layers.contains(index)) {
      return GatedMlp(mlp, in, RequiredWidth(json, "intermediate_size"), config.hidden);
    }
    ExpertModules modules = GatedMlpExperts(mlp, experts.count, experts.chosen, expert_width);
    modules.renormalizes = renormalizes;
    return mlp.Experts(modules, in);
  });
}

}  // namespace rekindle
