#include "engine/cuda/module/swiglu_plan.h"

#include <algorithm>

#include "engine/cuda/kernels/products/activation_launch.h"

namespace rekindle::cuda {
namespace {

// The unit of time is what a tile takes for one term of one column's sum, about 70 ps on an H100.
// The unfused way has two extra costs: kPassTime to write each column and read it again, and
// kLaunchTime for one more kernel.
constexpr double kPassTime = 400;
constexpr double kLaunchTime = 40'000;

}  // namespace

std::optional<SwiGluPlan> PlanFusedSwiGlu(int hidden, int width, int tokens, int multiprocessors) {
  // With so few tokens, reading the weights sets the pace and fusing gains nothing.
  if (tokens <= kFusedTileTokens) return std::nullopt;
  const int pairs = std::max(1, multiprocessors / 2);
  const double columns_each = 1.0 * tokens / kFusedTileTokens * width / pairs;
  double best_time = columns_each * (hidden + kPassTime) + kLaunchTime;
  std::optional<SwiGluPlan> best;
  for (const int columns : kFusedTileColumns) {
    const int tiles = CeilDiv(tokens, kFusedTileTokens) * CeilDiv(width, columns);
    const double time = 1.0 * CeilDiv(tiles, pairs) * columns * hidden;
    if (time >= best_time) continue;
    best_time = time;
    best = {columns, std::min(pairs, tiles)};
  }
  return best;
}

}  // namespace rekindle::cuda
