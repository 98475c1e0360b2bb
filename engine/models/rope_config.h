#pragma once

#include <optional>

#include "engine/models/rope.h"
#include "engine/weights/json_fields.h"

namespace rekindle {

// Reads the RoPE settings of config.json, where `context_tokens` is max_position_embeddings.
// Problems are recorded in `json`. A family that can rotate only a part of each head gives the
// default of partial_rotary_factor.
RopeConfig ReadRopeConfig(const JsonFields& json, int head_size, int context_tokens,
                          double default_theta,
                          std::optional<double> default_rotated_share = std::nullopt);

}  // namespace rekindle
