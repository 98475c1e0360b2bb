// Mistral is Llama with a sliding window.
#include "engine/models/decoder_config.h"
#include "engine/models/families/families.h"

namespace rekindle {

Architecture BuildMistral(const JsonFields& json) {
  DecoderConfig config = ReadDecoderConfig(json, {.context_tokens = 131072, .kv_heads = 8});
  config.window = ReadWindowOfSomeLayers(json, config.layers, /*first_sliding_layer=*/0);
  return DenseDecoder(config, RequiredWidth(json, "intermediate_size"));
}

}  // namespace rekindle
