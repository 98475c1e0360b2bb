// Qwen2 and Qwen2.5 have biases on their queries, keys and values.
#include "engine/models/decoder_config.h"
#include "engine/models/families/families.h"

namespace rekindle {

Architecture BuildQwen2(const JsonFields& json) {
  DecoderConfig config = ReadDecoderConfig(json, {.context_tokens = 32768, .kv_heads = 32});
  config.qkv_bias = true;
  config.window = ReadQwenWindow(json, config.layers);
  return DenseDecoder(config, RequiredWidth(json, "intermediate_size"));
}

}  // namespace rekindle
