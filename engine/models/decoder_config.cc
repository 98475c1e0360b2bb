#include "engine/models/decoder_config.h"

#include <algorithm>
#include <vector>

#include "engine/models/rope_config.h"

namespace rekindle {
namespace {

void RefuseOtherArithmetic(const JsonFields& json) {
  const std::string activation = json.String("hidden_act").value_or("silu");
  if (activation != "silu" && activation != "swish") {
    json.RefuseUnsupported("hidden_act", "only silu is");
  }
  RequireFlag(json, "mlp_bias", false);
  RequireFlag(json, "rope_interleaved", false);
  if (json.Has("dual_chunk_attention_config")) {
    json.RefuseUnsupported("dual_chunk_attention_config", "only full attention is");
  }
}

// Granite calls a layer of full attention "attention".
void RefuseOtherLayers(const JsonFields& json) {
  for (const std::string& type : json.Strings("layer_types")) {
    if (type == "full_attention" || type == "sliding_attention" || type == "attention") continue;
    json.RefuseUnsupported("layer_types",
                           fmt::format("{} is neither full_attention nor sliding_attention", type));
  }
}

int RequiredSize(const JsonFields& json, const std::string& key, int limit) {
  json.Require(key);
  return json.Int(key, 1, limit).value_or(1);
}

void ReadShape(const JsonFields& json, const DecoderDefaults& defaults, DecoderConfig& config) {
  config.layers =
      defaults.layers > 0 ? defaults.layers : RequiredSize(json, "num_hidden_layers", kMaxCount);
  config.hidden = RequiredSize(json, "hidden_size", kMaxWidth);
  config.heads = RequiredSize(json, "num_attention_heads", kMaxCount);
  config.vocab = RequiredSize(json, "vocab_size", kMaxWidth);
  config.norm_epsilon =
      static_cast<float>(json.Number("rms_norm_eps", 0, 1).value_or(defaults.norm_epsilon));

  const bool ungrouped = defaults.kv_heads == 0 || json.IsNull("num_key_value_heads");
  config.kv_heads = json.Int("num_key_value_heads", 1, kMaxCount)
                        .value_or(ungrouped ? config.heads : defaults.kv_heads);
  if (config.heads % config.kv_heads != 0) {
    json.Reject("num_key_value_heads",
                fmt::format("must divide num_attention_heads = {}", config.heads));
  }
  config.head_size =
      json.Int("head_dim", 1, kMaxCount)
          .value_or(defaults.head_size ? defaults.head_size : config.hidden / config.heads);
  if (config.head_size % 16 != 0 || config.head_size == 0 || config.head_size > kMaxCount) {
    json.RefuseUnsupported("head_dim", fmt::format("heads of size {} are not a multiple of 16 up "
                                                   "to {}",
                                                   config.head_size, kMaxCount));
    config.head_size = 16;
  }
}

}  // namespace

TextPart FindTextPart(const JsonFields& json) {
  const JsonFields text = json.Has("text_config") ? json.Object("text_config") : json;
  const std::string key = "tie_word_embeddings";
  return {text, (json.Has(key) ? json : text).Bool(key)};
}

DecoderConfig ReadDecoderShape(const JsonFields& json, const DecoderDefaults& defaults) {
  RequireFlag(json, "is_causal", true);
  if (!defaults.reads_per_layer_config && !json.IsEmpty("per_layer_config")) {
    json.RefuseUnsupported("per_layer_config", "all layers of a type must be alike");
  }
  DecoderConfig config;
  ReadShape(json, defaults, config);
  config.tied_embeddings = json.Bool("tie_word_embeddings").value_or(false);
  return config;
}

std::vector<std::string> ReadLayerTypes(const JsonFields& json, const std::string& key,
                                        const std::vector<std::string>& known, int layers,
                                        int period) {
  std::vector<std::string> usual(layers, known.front());
  for (int index = period - 1; index < layers; index += period) usual[index] = "full_attention";
  if (!json.Has(key)) return usual;
  std::vector<std::string> types = json.Strings(key);
  for (const std::string& type : types) {
    if (std::ranges::count(known, type) > 0) continue;
    json.RefuseUnsupported(key, fmt::format("{} is not one of {}", type, fmt::join(known, ", ")));
    return usual;
  }
  if (std::ssize(types) == layers) return types;
  json.Reject(key, fmt::format("must list {} layers", layers));
  return usual;
}

void RequireChoice(const JsonFields& json, const std::string& key, const std::string& only) {
  if (json.String(key).value_or(only) == only) return;
  json.RefuseUnsupported(key, fmt::format("only {} is", only));
}

void RequireFlag(const JsonFields& json, const std::string& key, bool only) {
  if (json.Bool(key).value_or(only) == only) return;
  json.RefuseUnsupported(key, fmt::format("only {} is", only));
}

void RequireKeysAmong(const JsonFields& json, const std::vector<std::string_view>& known) {
  for (const std::string& key : json.Keys()) {
    if (std::ranges::count(known, key) > 0) continue;
    json.RefuseUnsupported(key, fmt::format("only {} are", fmt::join(known, ", ")));
  }
}

void RequireCount(const JsonFields& json, const std::string& key, int only, int usual) {
  if (json.Int(key, 0, kMaxWidth).value_or(usual) == only) return;
  json.RefuseUnsupported(key, fmt::format("only {} is", only));
}

int ReadHeadSize(const JsonFields& json, const std::string& key, int usual) {
  const int size = json.Int(key, 1, kMaxCount).value_or(usual);
  if (size % 16 == 0) return size;
  json.RefuseUnsupported(key, "only a multiple of 16 is");
  return 16;
}

int ReadSharedHeads(const JsonFields& json, const std::string& key, int heads, int usual) {
  const int shared = json.Int(key, 1, kMaxCount).value_or(usual);
  if (heads % shared == 0) return shared;
  json.Reject(key, fmt::format("must divide the {} heads that share them", heads));
  return heads;
}

DecoderConfig ReadDecoderConfig(const JsonFields& json, const DecoderDefaults& defaults) {
  RefuseOtherArithmetic(json);
  RefuseOtherLayers(json);
  DecoderConfig config = ReadDecoderShape(json, defaults);
  config.output_bias = defaults.reads_attention_bias && json.Bool("attention_bias").value_or(false);
  config.qkv_bias = config.output_bias;

  const int context =
      json.Int("max_position_embeddings", 1, kMaxContext).value_or(defaults.context_tokens);
  config.rope = ReadRopeConfig(json, config.head_size, context, defaults.rope_theta);
  return config;
}

int RequiredWidth(const JsonFields& json, const std::string& key) {
  return RequiredSize(json, key, kMaxWidth);
}

ExpertCounts ReadExpertCounts(const JsonFields& json, const std::string& key,
                              const std::string& chosen_key) {
  const int count = RequiredSize(json, key, kMaxExperts);
  return {count, RequiredSize(json, chosen_key, std::min(count, kMaxChosenExperts))};
}

std::optional<SlidingWindow> ReadWindow(const JsonFields& json, std::optional<int> default_tokens) {
  if (json.IsNull("sliding_window")) return std::nullopt;
  const std::optional<int> tokens =
      json.Has("sliding_window") ? json.Int("sliding_window", 1, kMaxContext) : default_tokens;
  return tokens ? std::optional(SlidingWindow{*tokens}) : std::nullopt;
}

std::optional<SlidingWindow> ReadWindowOfSomeLayers(const JsonFields& json, int layers,
                                                    int first_sliding_layer) {
  const std::vector<std::string> types = json.Strings("layer_types");
  const int64_t sliding =
      types.empty() ? layers - first_sliding_layer : std::ranges::count(types, "sliding_attention");
  std::optional<SlidingWindow> window = sliding > 0 ? ReadWindow(json, 4096) : std::nullopt;
  if (window) window->is_in_every_layer = sliding == std::max<int64_t>(layers, std::ssize(types));
  return window;
}

std::optional<SlidingWindow> ReadQwenWindow(const JsonFields& json, int layers) {
  if (!json.Bool("use_sliding_window").value_or(false)) return std::nullopt;
  return ReadWindowOfSomeLayers(json, layers,
                                json.Int("max_window_layers", 0, kMaxCount).value_or(28));
}

}  // namespace rekindle
