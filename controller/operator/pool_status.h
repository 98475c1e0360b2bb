// What a pool's status should say. Pure.
#pragma once

#include <optional>

#include "controller/operator/model_pool.h"

namespace rekindle {

struct StatusInput {
  std::optional<Rollout> rollout;       // Empty if there is no Deployment.
  std::optional<StartProblem> refusal;  // Why the spec could not be applied.
  std::optional<int> crd_revision;      // Empty if it is not known.
  bool making_room = false;             // An old agent is stopping, or has just gone.
};

// A condition keeps its time while it keeps its truth, so an unchanged pool gives an equal status.
PoolStatus ComputePoolStatus(const ModelPool& pool, const StatusInput& input, absl::Time now);

// Whether people should be warned of it, as opposed to a step on the way.
bool IsWarningCondition(const Condition& condition);

}  // namespace rekindle
