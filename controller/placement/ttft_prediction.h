#pragma once

#include "core/cost_model.h"

namespace rekindle {

// Predicts the time to first token (TTFT), from a request's arrival at `engine`. It is not the sum
// of the terms of `cost`, because a short prompt overtakes a long one, and because each step that
// prefills part of the prompt also decodes for the running requests. `age_s` is how long the engine
// has had to work on its backlog since that was reported.
double PredictTtftSeconds(const RequestCost& cost, const EngineLoad& engine, double age_s);

}  // namespace rekindle
