#include "engine/models/decoder.h"

#include <fmt/format.h>

#include <utility>

namespace rekindle {

Architecture ArchitectureOf(Program program, int context_tokens) {
  std::string identity = Describe(program);
  return {std::move(program), context_tokens, std::nullopt, std::move(identity)};
}

ValueId GroupedQueryAttention(const Scope& attention, ValueId in, const AttentionOptions& options,
                              bool qkv_bias, bool output_bias) {
  const KvGroup& kv = attention.kv()[options.group];
  const int keys = kv.kv_heads * kv.head_size;
  std::vector<LinearModule> modules = {{"q_proj", kv.query_width()}, {"k_proj", keys}};
  if (!options.values_from_keys) modules.push_back({"v_proj", keys});
  const ValueId mixed = attention.Attention(attention.Linear(modules, in, qkv_bias), options);
  return attention.Linear({{"o_proj", attention.Width(in)}}, mixed, output_bias);
}

Architecture Decoder(const DecoderConfig& config, MlpBlock mlp) {
  Program program;
  program.vocab = config.vocab;
  const int context = config.rope.context_tokens;
  const bool has_window = config.window && config.window->tokens < context;
  const bool slides = has_window && config.window->is_in_every_layer;
  const CacheGroup group = slides ? CacheGroup::kWindow : CacheGroup::kFull;
  program.kv[group] = {.heads = config.heads,
                       .kv_heads = config.kv_heads,
                       .head_size = config.head_size,
                       .window_tokens = slides ? config.window->tokens : 0};
  program.rope_frequencies = {config.rope.frequencies};

  const Scope root(program);
  const Scope model = root / "model";
  const float epsilon = config.norm_epsilon;
  Residual x =
      model.Embed("embed_tokens", config.hidden, config.embedding_scale, config.addend_scale);
  AttentionOptions options = {.scale = config.attention_scale * config.rope.attention_scale,
                              .group = group};
  if (config.head_norms) options.head_norm_epsilon = epsilon;
  for (int index = 0; index < config.layers; ++index) {
    const Scope layer = model / "layers" / index;
    const ValueId normed = layer.Norm("input_layernorm", x, epsilon);
    x += GroupedQueryAttention(layer / "self_attn", normed, options, config.qkv_bias,
                               config.output_bias);
    x += mlp(layer, index, layer.Norm("post_attention_layernorm", x, epsilon));
  }
  root.Logits("lm_head", model.Norm("norm", x, epsilon), config.tied_embeddings,
              config.logits_scale);

  Architecture architecture = ArchitectureOf(std::move(program), context);
  if (has_window && !slides) architecture.capped_context_tokens = config.window->tokens;
  return architecture;
}

Architecture DenseDecoder(const DecoderConfig& config, int width) {
  Architecture dense = Decoder(config, [&](const Scope& layer, int /*index*/, ValueId in) {
    return GatedMlp(layer / "mlp", in, width, config.hidden);
  });
  // Without scales, these numbers and the RoPE frequencies determine the program, apart from its
  // window, which PageKey() covers. Stored caches depend on this exact text. The binding stops
  // compiling if DecoderConfig gains a field.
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

ValueId GatedMlp(const Scope& mlp, ValueId in, int width, int hidden, Activation activation) {
  const ValueId gated = mlp.GatedLinear({{"gate_proj", width}, {"up_proj", width}}, in, activation);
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
