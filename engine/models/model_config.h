// What a Hugging Face model folder's config.json and generation_config.json say.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "core/base/status.h"
#include "core/generator.h"
#include "core/token.h"
#include "engine/kernels.h"

namespace rekindle {

// All that sets the supported architectures apart, beyond their shape.
struct ModelFeatures {
  bool qkv_bias = false;
  bool output_bias = false;      // On attention's output projection.
  bool head_norms = false;       // RMSNorm of each query and key head.
  bool tied_embeddings = false;  // The embedding table also makes the logits.
};

struct ModelConfig {
  ModelShape shape;
  ModelFeatures features;

  // The longest sequence that is computed exactly.
  int max_context_tokens = 0;
  // Set if a sliding window has cut `max_context_tokens` down to the window's size: the context
  // that the model claims. Within its window, sliding attention is full attention.
  std::optional<int> uncapped_context_tokens;

  std::vector<Token> end_tokens;  // Of both files; ascending, distinct, possibly none.
  // The model's temperature, top_p, top_k, min_p and repetition_penalty. What it does not set
  // keeps the default of SamplingParams.
  SamplingParams sampling_defaults;
};

// Reads no weights. A setting that would change the result and that we lack is refused by name.
StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& folder);

}  // namespace rekindle
