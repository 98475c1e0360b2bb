#pragma once

#include <cstddef>

namespace rekindle {

// The most work and memory that one rendering of a chat template may take.
struct RenderLimits {
  size_t steps = 20'000'000;  // A step is one operation, or reading 32 bytes of text.
  size_t memory_bytes = size_t{256} << 20;
};

}  // namespace rekindle
