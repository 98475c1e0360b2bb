// Decides when the update of a pool with one agent must stop the old agent before the new one has
// started. The operator may not read nodes, so it judges by what the scheduler and node autoscalers
// say of the new pod. It does no I/O.
#pragma once

#include <optional>

#include "controller/operator/model_pool.h"

namespace rekindle {

// Returns true if a quota or a volume keeps the new agent from starting. Also returns true if the
// new agent fits no node, would fit in the old agent's place, and has no other node coming. An old
// agent that is not `serving` is not worth keeping, and makes way for any new one that fits no
// node.
bool MustStopOldAgent(const ModelPool& pool, const std::optional<Rollout>& rollout, bool serving,
                      absl::Time now);

}  // namespace rekindle
