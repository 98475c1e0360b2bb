#pragma once

#include "engine/models/rope.h"
#include "engine/weights/json_fields.h"

namespace rekindle {

// Reads the RoPE settings of config.json, where `context_tokens` is max_position_embeddings.
// Problems are recorded in `json`.
RopeConfig ReadRopeConfig(const JsonFields& json, int head_size, int context_tokens,
                          double default_theta);

}  // namespace rekindle
