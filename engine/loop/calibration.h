// Takes the timings that an engine's step-time model starts from, before it has served any request.
#pragma once

#include <map>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "core/base/status.h"
#include "core/cache_shape.h"
#include "engine/step.h"

namespace rekindle {

// Returns a slice that computes the first `tokens` tokens of a block in the pool's first pages.
Slice CalibrationSlice(const CacheShape& shape, int tokens);

// Runs several steps of each calibration size, and returns the quickest time for each number of
// tokens. `time_step` runs one step and returns its time.
StatusOr<std::map<int, absl::Duration>> TimeFirstSteps(
    int max_tokens, absl::FunctionRef<StatusOr<absl::Duration>(int tokens)> time_step);

}  // namespace rekindle
