// Decides when the update of a pool with one agent must stop the old agent before the new one has
// started. The operator may not read nodes, so it judges by what the scheduler and node autoscalers
// say of the new pod. It does no I/O.
#pragma once

#include <optional>

#include "controller/operator/model_pool.h"

namespace rekindle {

// Returns true if the old agent must stop first, which is so in three cases:
//   - A quota, or a volume that the old agent holds, keeps the new agent from starting.
//   - The new agent fits no node, would fit in the old agent's place, and has no other node coming.
//   - The new agent fits no node, and the old agent is not `serving`, so is not worth keeping.
bool MustStopOldAgent(const ModelPool& pool, const std::optional<Rollout>& rollout, bool serving,
                      absl::Time now);

}  // namespace rekindle
