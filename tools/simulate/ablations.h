// Plainer scheduling policies, which `simulate --without` uses to show what a mechanism
// contributes.
#pragma once

#include "engine/scheduler/scheduler.h"
#include "tools/simulate/simulation_context.h"

namespace rekindle {

// Changes `options` so that the scheduler lacks each mechanism that the deployment turns off.
void ApplyAblations(const SimulationContext& context, SchedulerOptions& options);

}  // namespace rekindle
