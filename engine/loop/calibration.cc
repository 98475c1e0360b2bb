#include "engine/loop/calibration.h"

#include <algorithm>
#include <vector>

#include "engine/scheduler/scheduler_options.h"

namespace rekindle {
namespace {

// Each size is timed this often. The first run pays for cold caches and lazy set-up, and the
// operating system may hold up any other. A token's time is the small difference between two steps,
// so one delay would multiply it.
constexpr int kRounds = 4;

}  // namespace

Slice CalibrationSlice(const CacheShape& shape, int tokens) {
  BlockId next = 0;
  const auto take = [&](int count) {
    std::vector<BlockId> pages(count);
    for (BlockId& page : pages) page = next++;
    return pages;
  };
  Slice slice;
  slice.tokens.resize(tokens);
  slice.blocks = take(shape.full_pages);
  slice.window_pages = take(shape.window_pages);
  slice.state_to = take(shape.state_pages);
  slice.sample.emplace();
  return slice;
}

StatusOr<std::map<int, absl::Duration>> TimeFirstSteps(
    int max_tokens, absl::FunctionRef<StatusOr<absl::Duration>(int tokens)> time_step) {
  std::map<int, absl::Duration> quickest;
  for (int round = 0; round < kRounds; ++round) {
    for (const int wanted : kCalibrationTokens) {
      const int tokens = std::min(wanted, max_tokens);
      ASSIGN_OR_RETURN(const absl::Duration took, time_step(tokens));
      absl::Duration& least = quickest.emplace(tokens, took).first->second;
      least = std::min(least, took);
    }
  }
  return quickest;
}

}  // namespace rekindle
