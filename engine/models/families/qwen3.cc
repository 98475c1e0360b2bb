// Qwen3 normalises each query and key head.
#include "engine/models/decoder_config.h"
#include "engine/models/families/families.h"

namespace rekindle {

Architecture BuildQwen3(const JsonFields& json) {
  DecoderConfig config = ReadDecoderConfig(
      json,
      {.context_tokens = 32768, .kv_heads = 32, .head_size = 128, .reads_attention_bias = true});
  config.head_norms = true;
  config.window = ReadQwenWindow(json, config.layers);
  return DenseDecoder(config, RequiredWidth(json, "intermediate_size"));
}

}  // namespace rekindle
