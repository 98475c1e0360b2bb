#pragma once

#include "core/base/status.h"
#include "tools/doctor/step_timer.h"
#include "tools/simulate/hardware_profile.h"

namespace rekindle::doctor {

struct TimingSizes {
  int tokens = 0;  // The tokens of the largest step.
  int streams = 0;
  int context = 0;  // The context length at which attention is timed.
  // Up to 18 kinds of step take turns, and each gets 7 turns of this length.
  absl::Duration turn;
};

// Measures the terms of the simulator's step time. Each term is the difference between two real
// steps that differ only in that respect.
StatusOr<StepTiming> MeasureStepTiming(const StepTimer& timer, const Model& model,
                                       const TimingSizes& sizes);

}  // namespace rekindle::doctor
