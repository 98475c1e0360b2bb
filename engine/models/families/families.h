// The families of models. Each reads config.json as the transformers library does, and builds a
// program from it. It records in the JsonFields any setting that would change the result and that
// it does not implement.
#pragma once

#include <array>
#include <string_view>

#include "engine/models/decoder.h"
#include "engine/weights/json_fields.h"

namespace rekindle {

Architecture BuildGranite(const JsonFields& json);
Architecture BuildGraniteMoe(const JsonFields& json);
Architecture BuildGraniteMoeHybrid(const JsonFields& json);
Architecture BuildLlama(const JsonFields& json);
Architecture BuildMistral(const JsonFields& json);
Architecture BuildMixtral(const JsonFields& json);
Architecture BuildQwen2(const JsonFields& json);
Architecture BuildQwen3(const JsonFields& json);
Architecture BuildQwen3Moe(const JsonFields& json);

struct Family {
  std::string_view model_type;
  const char* class_name;  // What the config's `architectures` must name.
  Architecture (*build)(const JsonFields& json);
};

inline constexpr std::array kFamilies = {
    Family{"granite", "GraniteForCausalLM", BuildGranite},
    Family{"granitemoe", "GraniteMoeForCausalLM", BuildGraniteMoe},
    Family{"granitemoehybrid", "GraniteMoeHybridForCausalLM", BuildGraniteMoeHybrid},
    Family{"llama", "LlamaForCausalLM", BuildLlama},
    Family{"mistral", "MistralForCausalLM", BuildMistral},
    Family{"mixtral", "MixtralForCausalLM", BuildMixtral},
    Family{"qwen2", "Qwen2ForCausalLM", BuildQwen2},
    Family{"qwen3", "Qwen3ForCausalLM", BuildQwen3},
    Family{"qwen3_moe", "Qwen3MoeForCausalLM", BuildQwen3Moe},
};

}  // namespace rekindle
