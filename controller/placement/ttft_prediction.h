#pragma once

#include "core/cost_model.h"

namespace rekindle {

// The time from a request's arrival at `engine` to its first token. It is not the sum of `cost`:
// a short prompt overtakes a long one, and every step with a slice of it also carries the decodes.
// The engine has had `age_s` to work on its backlog since that was known.
double PredictTtftSeconds(const RequestCost& cost, const EngineLoad& engine, double age_s);

}  // namespace rekindle
