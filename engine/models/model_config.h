// Reads config.json and generation_config.json from a Hugging Face model folder.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "core/base/status.h"
#include "core/generator.h"
#include "core/token.h"
#include "engine/kernels.h"

namespace rekindle {

// The differences between the supported architectures, other than their shape.
struct ModelFeatures {
  bool qkv_bias = false;
  bool output_bias = false;      // A bias on attention's output projection.
  bool head_norms = false;       // RMSNorm of each query and key head.
  bool tied_embeddings = false;  // The embedding table also makes the logits.
};

struct ModelConfig {
  ModelShape shape;
  ModelFeatures features;

  // The longest sequence that is computed exactly as the model defines it.
  int max_context_tokens = 0;
  // The context that the model claims, if a sliding window has cut `max_context_tokens` down to the
  // window's size. Within its window, sliding attention is the same as full attention.
  std::optional<int> uncapped_context_tokens;

  // The end tokens of both files, ascending and distinct. There may be none.
  std::vector<Token> end_tokens;
  // The model's temperature, top_p, top_k, min_p and repetition_penalty. What it does not set
  // keeps the default of SamplingParams.
  SamplingParams sampling_defaults;
};

// Reads no weights. A setting that would change the result, and that is not implemented, is refused
// by name.
StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& folder);

}  // namespace rekindle
