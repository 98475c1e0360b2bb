#pragma once

#include <optional>

namespace rekindle::cuda {

struct SwiGluPlan {
  int tile_columns = 0;
  int pairs = 0;  // The number of pairs of thread blocks to launch.
};

// Chooses how the fused SwiGLU kernel tiles `tokens` rows of `hidden` inputs and `width` outputs.
// It returns nothing if the kernel's large tiles fit so badly that cuBLASLt and a separate SwiGLU
// kernel are faster.
std::optional<SwiGluPlan> PlanFusedSwiGlu(int hidden, int width, int tokens, int multiprocessors);

}  // namespace rekindle::cuda
