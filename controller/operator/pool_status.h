// Computes a pool's status. These functions do no I/O.
#pragma once

#include <optional>

#include "controller/operator/model_pool.h"

namespace rekindle {

struct StatusInput {
  std::optional<Rollout> rollout;       // It is empty if there is no Deployment.
  std::optional<StartProblem> refusal;  // Why the spec could not be applied.
  std::optional<int> crd_revision;      // It is empty if the CRD's revision is not known.
  bool making_room = false;             // An old agent is stopping, or has just gone.
};

// A condition keeps its transition time for as long as it stays true or stays false, so an
// unchanged pool gives an equal status.
PoolStatus ComputePoolStatus(const ModelPool& pool, const StatusInput& input, absl::Time now);

// Returns whether the condition shows a fault that people should be warned of, and not just a
// normal step of starting or updating.
bool IsWarningCondition(const Condition& condition);

}  // namespace rekindle
