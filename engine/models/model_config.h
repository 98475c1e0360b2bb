// Reads config.json and generation_config.json from a Hugging Face model folder.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/generator.h"
#include "core/token.h"
#include "engine/program/program.h"
#include "engine/weights/quantization.h"

namespace rekindle {

struct ModelConfig {
  std::string family;  // The config's model_type.
  Program program;     // Its weights have the encodings that `quantization` gives them.
  Quantization quantization;
  // The text that stands for the program in the model's digest.
  std::string identity;

  // The longest sequence that is computed exactly as the model defines it.
  int max_context_tokens = 0;
  // The context that the model claims, if `max_context_tokens` is cut down to the size of a window
  // that only some of a Mistral's or a Qwen's layers have.
  std::optional<int> uncapped_context_tokens;

  // The end tokens of both files, ascending and distinct. There may be none.
  std::vector<Token> end_tokens;
  // The model's temperature, top_p, top_k, min_p and repetition_penalty. What it does not set
  // keeps the default of SamplingParams.
  SamplingParams sampling_defaults;
};

// The flags that change how a model is computed.
struct ModelOptions {
  KvType kv_type = KvType::k16Bit;
  std::optional<QuantizeTo> quantize{};
};

// `model` is a folder or a config file. No weights are read. A setting that would change the
// result, and that is not implemented, is refused by name.
StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& model,
                                      const ModelOptions& options = {});

}  // namespace rekindle
