#include "engine/models/example_program.h"

#include <algorithm>
#include <optional>

#include "engine/models/decoder.h"
#include "engine/models/rope.h"

namespace rekindle {
namespace {

Encoding ExampleEncoding(const ExampleShape& shape, const Weight& weight) {
  using enum WeightRole;
  if (weight.role == kVector || weight.role == kRouter) return {};
  const bool is_table = weight.role == kEmbedding || weight.role == kLogits;
  Encoding encoding = is_table ? shape.tables : shape.matrices;
  encoding.group_columns = std::min(encoding.group_columns, weight.columns);
  return encoding;
}

}  // namespace

Program ExampleProgram(const ExampleShape& shape) {
  DecoderConfig config = {.layers = shape.layers,
                          .hidden = shape.hidden,
                          .heads = shape.heads,
                          .kv_heads = shape.kv_heads,
                          .head_size = shape.head_size,
                          .vocab = shape.vocab,
                          .norm_epsilon = shape.norm_epsilon,
                          .rope = {RopeFrequencies(shape.head_size, shape.rope_theta)},
                          .qkv_bias = shape.qkv_bias,
                          .output_bias = shape.output_bias,
                          .head_norms = shape.head_norms,
                          .tied_embeddings = shape.tied_embeddings};
  if (shape.scaled) {
    config.embedding_scale = 3;
    config.attention_scale = 0.7F;
    config.addend_scale = 0.4F;
    config.logits_scale = 0.6F;
  }
  const auto block = [&](const Scope& layer, int /*index*/, ValueId in) {
    const Scope mlp = layer / "mlp";
    if (shape.experts == 0) return GatedMlp(mlp, in, shape.intermediate, shape.hidden);
    std::optional<ValueId> shared;
    if (shape.intermediate > 0) shared = GatedMlp(mlp, in, shape.intermediate, shape.hidden);
    ExpertModules experts =
        GatedMlpExperts(mlp, shape.experts, shape.chosen_experts, shape.expert_width);
    experts.renormalizes = shape.renormalizes;
    return mlp.Experts(experts, in, shared);
  };
  Program program = Decoder(config, block).program;
  program.kv.set_type(shape.kv_type);
  for (Weight& weight : program.weights) weight.encoding = ExampleEncoding(shape, weight);
  return program;
}

}  // namespace rekindle
