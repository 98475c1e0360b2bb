#pragma once

#include "engine/scheduler/scheduler.h"
#include "tools/simulate/simulation_context.h"

namespace rekindle {

// Puts plainer policies in `options` for the mechanisms that the deployment does without.
void ApplyAblations(const SimulationContext& world, SchedulerOptions& options);

}  // namespace rekindle
