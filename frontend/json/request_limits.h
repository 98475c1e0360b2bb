#pragma once

#include <cstddef>

#include "frontend/chat_template/render_limits.h"

namespace rekindle {

// Limits on the size of one request's body, and on the work of turning it into a prompt.
struct RequestLimits {
  // The highest value that `json_depth` may be given. Bodies are walked by recursion, so a deeper
  // one could overflow the stack.
  static constexpr int kLargestJsonDepth = 512;

  size_t json_depth = 64;
  size_t json_values = size_t{1} << 21;
  size_t messages = 16384;
  RenderLimits rendering{};
};

inline constexpr RequestLimits kDefaultRequestLimits;

}  // namespace rekindle
