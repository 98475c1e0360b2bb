#pragma once

#include <filesystem>

#include "core/base/status.h"
#include "engine/models/model_config.h"
#include "engine/weights/json_fields.h"

namespace rekindle {

// Adds the eos_token_id of `json` to config.end_tokens. Problems are recorded in `json`.
void AddEndTokens(const JsonFields& json, ModelConfig& config);

// Adds the end tokens and sampling defaults of a generation_config.json, if there is one at `path`.
Status AddGenerationConfig(const std::filesystem::path& path, ModelConfig& config);

}  // namespace rekindle
