// Reads the parts of config.json that families share. Problems are recorded in the JsonFields, and
// the result is then harmless to build from.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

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
  bool reads_attention_bias = false;    // Otherwise the family ignores attention_bias.
  bool reads_per_layer_config = false;  // Otherwise that field is refused.
  int layers = 0;                       // If this is not 0, num_hidden_layers is ignored.
};

// Reads the shape and RoPE, and refuses the settings that no family implements.
DecoderConfig ReadDecoderConfig(const JsonFields& json, const DecoderDefaults& defaults);

// The settings of the part of a checkpoint that models text. A multimodal checkpoint has other
// parts beside it.
struct TextPart {
  JsonFields json;
  std::optional<bool> tied_embeddings;
};

// The module that holds that part's embeddings, layers and last norm. The loader also finds them
// under "model", where a checkpoint of the text part alone has them.
inline constexpr std::string_view kTextModule = "model.language_model";

TextPart FindTextPart(const JsonFields& json);

// Reads only the sizes and the norm's epsilon, for a family with other layers than Llama's.
DecoderConfig ReadDecoderShape(const JsonFields& json, const DecoderDefaults& defaults);

// Reads the list `key`, which must give one of the `known` types for each of `layers` layers. If it
// is absent, every `period`th layer is full_attention and the others are of the first known type.
std::vector<std::string> ReadLayerTypes(const JsonFields& json, const std::string& key,
                                        const std::vector<std::string>& known, int layers,
                                        int period);

// These refuse any other value of `key` than `only`.
void RequireChoice(const JsonFields& json, const std::string& key, const std::string& only);
void RequireFlag(const JsonFields& json, const std::string& key, bool only);
// Here, `usual` is the number that an absent field stands for.
void RequireCount(const JsonFields& json, const std::string& key, int only, int usual);
// Refuses any other field than these.
void RequireKeysAmong(const JsonFields& json, const std::vector<std::string_view>& known);

// Reads the size of a head, which must be a multiple of 16.
int ReadHeadSize(const JsonFields& json, const std::string& key, int usual);
// Reads a number of heads that must divide `heads`.
int ReadSharedHeads(const JsonFields& json, const std::string& key, int heads, int usual);

int RequiredWidth(const JsonFields& json, const std::string& key);

struct ExpertCounts {
  int count = 0;
  int chosen = 0;
};

// Reads the number of experts from `key`, and how many a token chooses from `chosen_key`.
ExpertCounts ReadExpertCounts(const JsonFields& json, const std::string& key,
                              const std::string& chosen_key = "num_experts_per_tok");

// Reads sliding_window for a family that applies it to every layer. A null means no window.
std::optional<SlidingWindow> ReadWindow(const JsonFields& json, std::optional<int> default_tokens);

// Reads the window of the layers that layer_types names, or else of those from the given one on.
std::optional<SlidingWindow> ReadWindowOfSomeLayers(const JsonFields& json, int layers,
                                                    int first_sliding_layer);

// Reads the window of Qwen's dense models, which must be asked for and may spare the first layers.
std::optional<SlidingWindow> ReadQwenWindow(const JsonFields& json, int layers);

}  // namespace rekindle
