#pragma once

#include "core/base/status.h"
#include "tools/doctor/step_timer.h"
#include "tools/simulate/hardware_profile.h"

namespace rekindle::doctor {

struct TimingSizes {
  int tokens = 0;  // Of the largest step.
  int streams = 0;
  int context = 0;      // At which attention is timed.
  absl::Duration turn;  // Each of up to 18 workloads takes 7 turns of this long.
};

// The terms of the simulator's step time, each from the difference that it makes to a real step.
StatusOr<StepTiming> MeasureStepTiming(const StepTimer& timer, const Network& network,
                                       const TimingSizes& sizes);

}  // namespace rekindle::doctor
