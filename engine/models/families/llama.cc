// Llama 2 and 3, and SmolLM2.
#include "engine/models/decoder_config.h"
#include "engine/models/families/families.h"

namespace rekindle {

Architecture BuildLlama(const JsonFields& json) {
  const DecoderConfig config =
      ReadDecoderConfig(json, {.context_tokens = 2048, .reads_attention_bias = true});
  return DenseDecoder(config, RequiredWidth(json, "intermediate_size"));
}

}  // namespace rekindle
