#include "engine/models/decoder.h"

#include <fmt/format.h>

#include <utility>

namespace rekindle {
namespace {

ValueId GroupedQueryAttention(const Scope& attention, ValueId in, const DecoderConfig& config) {
  const int queries = config.heads * config.head_size;
  const int keys = config.kv_heads * config.head_size;
  const ValueId qkv = attention.Linear({{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}},
                                       in, config.qkv_bias);
  AttentionOptions options = {.scale = config.attention_scale * config.rope.attention_scale};
  if (config.head_norms) options.head_norm_epsilon = config.norm_epsilon;
  return attention.Linear({{"o_proj", config.hidden}}, attention.Attention(qkv, options),
                          config.output_bias);
}

}  // namespace

Architecture Decoder(const DecoderConfig& config, MlpBlock mlp) {
  Program program;
  program.vocab = config.vocab;
  program.kv.full = {
      .heads = config.heads, .kv_heads = config.kv_heads, .head_size = config.head_size};
  program.rope_frequencies = {config.rope.frequencies};

  const Scope root(program);
  const Scope model = root / "model";
  const float epsilon = config.norm_epsilon;
  Residual x =
      model.Embed("embed_tokens", config.hidden, config.embedding_scale, config.addend_scale);
  for (int index = 0; index < config.layers; ++index) {
    const Scope layer = model / "layers" / index;
    const ValueId normed = layer.Norm("input_layernorm", x, epsilon);
    x += GroupedQueryAttention(layer / "self_attn", normed, config);
    x += mlp(layer, index, layer.Norm("post_attention_layernorm", x, epsilon));
  }
  root.Logits("lm_head", model.Norm("norm", x, epsilon), config.tied_embeddings,
              config.logits_scale);

  std::string identity = Describe(program);
  return {std::move(program), config.rope.context_tokens, config.window_tokens,
          std::move(identity)};
}

Architecture DenseDecoder(const DecoderConfig& config, int width) {
  Architecture dense = Decoder(config, [&](const Scope& layer, int /*index*/, ValueId in) {
    return GatedMlp(layer / "mlp", in, width, config.hidden);
  });
  // Without scales, these numbers and the RoPE frequencies determine the program. Stored caches
  // depend on this exact text. The binding stops compiling if DecoderConfig gains a field.
  const auto& [layers, hidden, heads, kv_heads, head_size, vocab, epsilon, rope, qkv_bias,
               output_bias, head_norms, tied, embedding_scale, attention_scale, addend_scale,
               logits_scale, window] = config;
  if (embedding_scale == 1 && attention_scale == 1 && addend_scale == 1 && logits_scale == 1 &&
      rope.attention_scale == 1) {
    dense.identity =
        fmt::format("{} {} {} {} {} {} {} {:a} {} {} {} {}", layers, hidden, width, heads, kv_heads,
                    head_size, vocab, epsilon, qkv_bias, output_bias, head_norms, tied);
  }
  return dense;
}

ValueId GatedMlp(const Scope& mlp, ValueId in, int width, int hidden) {
  const ValueId gated = mlp.GatedLinear({{"gate_proj", width}, {"up_proj", width}}, in);
  return mlp.Linear({{"down_proj", hidden}}, gated);
}

ExpertModules GatedMlpExperts(const Scope& mlp, int count, int chosen, int width) {
  return {.count = count,
          .chosen = chosen,
          .router = "gate",
          .gate_up = {{"experts.{expert}.gate_proj", width}, {"experts.{expert}.up_proj", width}},
          .down = "experts.{expert}.down_proj",
          .experts_in_memory = mlp.FullName("experts"),
          .router_in_memory = mlp.FullName("gate")};
}

}  // namespace rekindle
