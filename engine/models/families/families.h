// The families of models. Each reads config.json as the transformers library does, and builds a
// program from it. It records in the JsonFields any setting that would change the result and that
// it does not implement.
#pragma once

#include <array>
#include <string_view>

#include "engine/models/decoder.h"
#include "engine/weights/json_fields.h"

namespace rekindle {

Architecture BuildGemma4(const JsonFields& json);
Architecture BuildGptOss(const JsonFields& json);
Architecture BuildGranite(const JsonFields& json);
Architecture BuildGraniteMoe(const JsonFields& json);
Architecture BuildGraniteMoeHybrid(const JsonFields& json);
Architecture BuildLlama(const JsonFields& json);
Architecture BuildMistral(const JsonFields& json);
Architecture BuildMixtral(const JsonFields& json);
Architecture BuildNemotronH(const JsonFields& json);
Architecture BuildQwen2(const JsonFields& json);
Architecture BuildQwen3(const JsonFields& json);
Architecture BuildQwen3Moe(const JsonFields& json);
Architecture BuildQwen35(const JsonFields& json);
Architecture BuildQwen35Moe(const JsonFields& json);

struct Family {
  std::string_view model_type;
  const char* class_name;  // What the config's `architectures` must name.
  Architecture (*build)(const JsonFields& json);
};

inline constexpr std::array kFamilies = {
    Family{"gemma4", "Gemma4ForConditionalGeneration", BuildGemma4},
    Family{"gemma4_text", "Gemma4ForCausalLM", BuildGemma4},
    Family{"gpt_oss", "GptOssForCausalLM", BuildGptOss},
    Family{"granite", "GraniteForCausalLM", BuildGranite},
    Family{"granitemoe", "GraniteMoeForCausalLM", BuildGraniteMoe},
    Family{"granitemoehybrid", "GraniteMoeHybridForCausalLM", BuildGraniteMoeHybrid},
    Family{"llama", "LlamaForCausalLM", BuildLlama},
    Family{"mistral", "MistralForCausalLM", BuildMistral},
    Family{"mixtral", "MixtralForCausalLM", BuildMixtral},
    Family{"nemotron_h", "NemotronHForCausalLM", BuildNemotronH},
    Family{"qwen2", "Qwen2ForCausalLM", BuildQwen2},
    Family{"qwen3", "Qwen3ForCausalLM", BuildQwen3},
    Family{"qwen3_5", "Qwen3_5ForConditionalGeneration", BuildQwen35},
    Family{"qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration", BuildQwen35Moe},
    Family{"qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", BuildQwen35Moe},
    Family{"qwen3_5_text", "Qwen3_5ForCausalLM", BuildQwen35},
    Family{"qwen3_moe", "Qwen3MoeForCausalLM", BuildQwen3Moe},
};

}  // namespace rekindle
