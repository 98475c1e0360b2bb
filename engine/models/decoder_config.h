// Reads the parts of config.json that families share. Problems are recorded in the JsonFields, and
// the result is then harmless to build from.
#pragma once

#include <optional>
#include <string>

#include "engine/models/decoder.h"
#include "engine/weights/json_fields.h"

namespace rekindle {

// These limits are far above any real model's sizes, and low enough that a product of two counts,
// or twice a width, fits an int.
inline constexpr int kMaxCount = 4096;  // Layers, heads, and a head's size.
inline constexpr int kMaxWidth = 1 << 24;
inline constexpr int kMaxContext = 1 << 30;

// What the transformers library assumes for a family when its config leaves a field out.
struct DecoderDefaults {
  int context_tokens = 0;
  int kv_heads = 0;   // 0 means one for each query head.
  int head_size = 0;  // 0 means the hidden size divided by the number of heads.
  double norm_epsilon = 1e-6;
  double rope_theta = 10000;
  bool reads_attention_bias = false;  // Otherwise the family ignores attention_bias.
};

// Reads the shape and RoPE, and refuses the settings that no family implements.
DecoderConfig ReadDecoderConfig(const JsonFields& json, const DecoderDefaults& defaults);

int RequiredWidth(const JsonFields& json, const std::string& key);

struct ExpertCounts {
  int count = 0;
  int chosen = 0;
};

// Reads the number of experts from `key`, and num_experts_per_tok.
ExpertCounts ReadExpertCounts(const JsonFields& json, const std::string& key);

// Reads sliding_window for a family that applies it to every layer. A null means no window.
std::optional<int> ReadWindow(const JsonFields& json, std::optional<int> default_tokens);

// Reads the window of Qwen's dense models, which must be asked for and may spare the first layers.
std::optional<int> ReadQwenWindow(const JsonFields& json, int layers);

}  // namespace rekindle
