#pragma once

#include <cstddef>

#include "frontend/chat_template/render_limits.h"

namespace rekindle {

// What one request's body may hold, and cost to turn into a prompt.
struct RequestLimits {
  // Whatever walks a body does so by recursion.
  static constexpr int kLargestJsonDepth = 512;

  size_t json_depth = 64;
  size_t json_values = size_t{1} << 21;
  size_t messages = 16384;
  RenderLimits rendering{};
};

inline constexpr RequestLimits kDefaultRequestLimits;

}  // namespace rekindle
