#include "engine/models/model_config.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "core/base/file.h"
#include "engine/models/rope.h"
#include "engine/weights/json_fields.h"
#include "engine/weights/model_file.h"

namespace rekindle {
namespace {

// These limits are far above any real model's sizes, and low enough that a product of two sizes
// fits an int.
constexpr int kMaxCount = 4096;  // Layers, heads, and a head's size.
constexpr int kMaxWidth = 1 << 24;
constexpr int kMaxContext = 1 << 30;

enum class Windows { kNever, kAlways, kIfAsked };

// How the transformers library reads one model_type, with its defaults for what a config leaves
// out.
struct Family {
  std::string_view model_type;
  const char* architecture = "";
  int context_tokens = 0;
  int kv_heads = 0;   // 0 means one for each query head.
  int head_size = 0;  // 0 means the hidden size divided by the number of heads.
  bool reads_attention_bias = false;
  bool qkv_bias = false;
  bool head_norms = false;
  Windows windows = Windows::kNever;
};

constexpr std::array kFamilies = {
    Family{.model_type = "llama",
           .architecture = "LlamaForCausalLM",
           .context_tokens = 2048,
           .reads_attention_bias = true},
    Family{.model_type = "mistral",
           .architecture = "MistralForCausalLM",
           .context_tokens = 131072,
           .kv_heads = 8,
           .windows = Windows::kAlways},
    Family{.model_type = "qwen2",
           .architecture = "Qwen2ForCausalLM",
           .context_tokens = 32768,
           .kv_heads = 32,
           .qkv_bias = true,
           .windows = Windows::kIfAsked},
    Family{.model_type = "qwen3",
           .architecture = "Qwen3ForCausalLM",
           .context_tokens = 32768,
           .kv_heads = 32,
           .head_size = 128,
           .reads_attention_bias = true,
           .head_norms = true,
           .windows = Windows::kIfAsked},
};

StatusOr<Family> ReadFamily(const JsonFields& json) {
  json.Require("model_type");
  const std::string model_type = json.String("model_type").value_or("");
  const auto* family = std::ranges::find(kFamilies, model_type, &Family::model_type);
  if (family == kFamilies.end()) {
    json.RefuseUnsupported("model_type", "use a llama, mistral, qwen2 or qwen3 model");
    return json.status();
  }
  for (const std::string& architecture : json.Strings("architectures")) {
    if (absl::EqualsIgnoreCase(architecture, family->architecture)) continue;
    json.RefuseUnsupported("architectures",
                           fmt::format("it names {}, not {}", architecture, family->architecture));
  }
  return *family;
}

void RefuseOtherArithmetic(const JsonFields& json) {
  for (const char* key : {"quantization_config", "compression_config", "quantization"}) {
    if (json.Has(key)) json.RefuseUnsupported(key, "use the model's BF16, F16 or F32 weights");
  }
  const std::string activation = json.String("hidden_act").value_or("silu");
  if (activation != "silu" && activation != "swish") {
    json.RefuseUnsupported("hidden_act", "only silu is");
  }
  for (const char* key : {"mlp_bias", "rope_interleaved"}) {
    if (json.Bool(key).value_or(false)) json.RefuseUnsupported(key, "only false is");
  }
  if (!json.Bool("is_causal").value_or(true)) json.RefuseUnsupported("is_causal", "only true is");
  if (json.Has("dual_chunk_attention_config")) {
    json.RefuseUnsupported("dual_chunk_attention_config", "only full attention is");
  }
}

int RequiredSize(const JsonFields& json, const std::string& key, int limit) {
  json.Require(key);
  return json.Int(key, 1, limit).value_or(1);
}

ModelShape ReadShape(const JsonFields& json, const Family& family) {
  ModelShape shape;
  shape.layers = RequiredSize(json, "num_hidden_layers", kMaxCount);
  shape.hidden = RequiredSize(json, "hidden_size", kMaxWidth);
  shape.intermediate = RequiredSize(json, "intermediate_size", kMaxWidth);
  shape.heads = RequiredSize(json, "num_attention_heads", kMaxCount);
  shape.vocab = RequiredSize(json, "vocab_size", kMaxWidth);
  shape.norm_epsilon = static_cast<float>(json.Number("rms_norm_eps", 0, 1).value_or(1e-6));

  const bool ungrouped = family.kv_heads == 0 || json.IsNull("num_key_value_heads");
  shape.kv_heads = json.Int("num_key_value_heads", 1, kMaxCount)
                       .value_or(ungrouped ? shape.heads : family.kv_heads);
  if (shape.heads % shape.kv_heads != 0) {
    json.Reject("num_key_value_heads",
                fmt::format("must divide num_attention_heads = {}", shape.heads));
  }
  shape.head_size = json.Int("head_dim", 1, kMaxCount)
                        .value_or(family.head_size ? family.head_size : shape.hidden / shape.heads);
  if (shape.head_size % 16 != 0 || shape.head_size == 0 || shape.head_size > kMaxCount) {
    json.RefuseUnsupported("head_dim", fmt::format("heads of size {} are not a multiple of 16 up "
                                                   "to {}",
                                                   shape.head_size, kMaxCount));
  }
  return shape;
}

ModelFeatures ReadFeatures(const JsonFields& json, const Family& family) {
  const bool bias = family.reads_attention_bias && json.Bool("attention_bias").value_or(false);
  return {.qkv_bias = family.qkv_bias || bias,
          .output_bias = bias,
          .head_norms = family.head_norms,
          .tied_embeddings = json.Bool("tie_word_embeddings").value_or(false)};
}

Llama3Scaling ReadLlama3Scaling(const JsonFields& rope, int context_tokens) {
  const auto factor = [&](const std::string& key, double low) {
    rope.Require(key);
    return rope.Number(key, low, 1e9).value_or(1);
  };
  const Llama3Scaling scaling{
      .factor = factor("factor", 1),
      .low_frequency_turns = factor("low_freq_factor", 0),
      .high_frequency_turns = factor("high_freq_factor", 0),
      .original_context_tokens =
          rope.Int("original_max_position_embeddings", 1, kMaxContext).value_or(context_tokens)};
  if (scaling.high_frequency_turns <= scaling.low_frequency_turns) {
    rope.Reject("high_freq_factor", "must be above low_freq_factor");
  }
  return scaling;
}

// Transformers 4 writes rope_theta and rope_scaling; 5 writes both into rope_parameters.
std::vector<float> ReadRope(const JsonFields& json, int head_size, int context_tokens) {
  const JsonFields old_style = json.Object("rope_scaling");
  const JsonFields rope = old_style.Keys().empty() ? json.Object("rope_parameters") : old_style;

  const std::string type_key = rope.Has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.String(type_key).value_or("default");
  std::optional<Llama3Scaling> scaling;
  if (type == "llama3") {
    scaling = ReadLlama3Scaling(rope, context_tokens);
  } else if (type != "default") {
    rope.RefuseUnsupported(type_key, "only default and llama3 are");
  }
  for (const JsonFields& holder : {json, rope}) {
    if (holder.Number("partial_rotary_factor", 0, 1).value_or(1) != 1) {
      holder.RefuseUnsupported("partial_rotary_factor", "only whole heads are rotated");
    }
  }
  std::set<std::string> known = {"rope_type", "type", "rope_theta", "partial_rotary_factor",
                                 "original_max_position_embeddings"};
  if (rope.Has(type_key)) known.insert({"factor", "low_freq_factor", "high_freq_factor"});
  for (const std::string& key : rope.Keys()) {
    if (!known.contains(key)) rope.RefuseUnsupported(key, "only default and llama3 RoPE are");
  }
  const JsonFields& holder = rope.Has("rope_theta") ? rope : json;
  return RopeFrequencies(head_size, holder.Number("rope_theta", 1, 1e30).value_or(10000), scaling);
}

// Returns the window's size if any layer attends through a sliding window.
std::optional<int> ReadWindow(const JsonFields& json, const Family& family, int layers) {
  const std::vector<std::string> types = json.Strings("layer_types");
  for (const std::string& type : types) {
    if (type == "full_attention" || type == "sliding_attention") continue;
    json.RefuseUnsupported("layer_types",
                           fmt::format("{} is neither full_attention nor sliding_attention", type));
  }
  if (family.windows == Windows::kNever || json.IsNull("sliding_window")) return std::nullopt;
  if (family.windows == Windows::kIfAsked) {
    if (!json.Bool("use_sliding_window").value_or(false)) return std::nullopt;
    const bool slides = types.empty()
                            ? json.Int("max_window_layers", 0, kMaxCount).value_or(28) < layers
                            : std::ranges::count(types, "sliding_attention") > 0;
    if (!slides) return std::nullopt;
  }
  return json.Int("sliding_window", 1, kMaxContext).value_or(4096);
}

// An id outside the vocabulary is never sampled, so it is left out.
void AddEndTokens(const JsonFields& json, ModelConfig& config) {
  std::set<Token> tokens(config.end_tokens.begin(), config.end_tokens.end());
  for (const int64_t id : json.Ints("eos_token_id")) {
    if (id >= 0 && id < config.shape.vocab) tokens.insert(static_cast<Token>(id));
  }
  config.end_tokens.assign(tokens.begin(), tokens.end());
}

// Refuses the settings that transformers would apply to every answer and that are not implemented.
// Older files spell out the neutral values, which are accepted.
void RefuseOtherDecoding(const JsonFields& json) {
  constexpr std::string_view kAdvice = "remove it to serve the model without it";
  for (const char* key :
       {"bad_words_ids", "begin_suppress_tokens", "suppress_tokens",
        "exponential_decay_length_penalty", "forced_bos_token_id", "forced_eos_token_id",
        "sequence_bias", "stop_strings", "top_h", "watermarking_config"}) {
    if (!json.IsEmpty(key)) json.RefuseUnsupported(key, kAdvice);
  }
  for (const auto& [key, neutral] : {std::pair{"epsilon_cutoff", 0},
                                     {"eta_cutoff", 0},
                                     {"guidance_scale", 1},
                                     {"min_length", 0},
                                     {"min_new_tokens", 0},
                                     {"no_repeat_ngram_size", 0},
                                     {"num_beams", 1},
                                     {"typical_p", 1}}) {
    if (json.Number(key, 0, 1e9).value_or(neutral) != neutral) json.RefuseUnsupported(key, kAdvice);
  }
}

Status AddGenerationConfig(const std::filesystem::path& path, ModelConfig& config) {
  if (!ExistsOrIsSymlink(path)) return OkStatus();
  ASSIGN_OR_RETURN(const JsonFields json, JsonFields::Read(path));
  RefuseOtherDecoding(json);
  AddEndTokens(json, config);
  const auto read = [&](const std::string& key, double low, double high, float& setting) {
    setting = static_cast<float>(json.Number(key, low, high).value_or(setting));
  };
  SamplingParams& sampling = config.sampling_defaults;
  read("temperature", 0, 100, sampling.temperature);
  read("top_p", 0, 1, sampling.top_p);
  read("min_p", 0, 1, sampling.min_p);
  read("repetition_penalty", 0.01, 100, sampling.repetition_penalty);
  sampling.top_k = std::max(0, json.Int("top_k", -1, std::numeric_limits<int>::max()).value_or(0));
  return json.status();
}

}  // namespace

StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& folder) {
  if (!ExistsOrIsSymlink(folder / "config.json")) return MissingModelFile(folder, "config.json");
  ASSIGN_OR_RETURN(const JsonFields json, JsonFields::Read(folder / "config.json"));
  ASSIGN_OR_RETURN(const Family family, ReadFamily(json));
  RefuseOtherArithmetic(json);

  ModelConfig config;
  config.shape = ReadShape(json, family);
  config.features = ReadFeatures(json, family);
  const int context =
      json.Int("max_position_embeddings", 1, kMaxContext).value_or(family.context_tokens);
  config.shape.rope_frequencies = ReadRope(json, config.shape.head_size, context);
  config.max_context_tokens =
      std::min(context, ReadWindow(json, family, config.shape.layers).value_or(context));
  if (config.max_context_tokens < context) config.uncapped_context_tokens = context;
  AddEndTokens(json, config);
  RETURN_IF_ERROR(json.status());
  RETURN_IF_ERROR(AddGenerationConfig(folder / "generation_config.json", config));
  return config;
}

}  // namespace rekindle
