// Decides when the update of a pool of one agent must stop the old agent before the new one has
// started. The operator cannot read nodes, so it judges by what others say of the new pod. Pure.
#pragma once

#include <optional>

#include "controller/operator/model_pool.h"

namespace rekindle {

// True if a quota or a volume keeps the new agent out, or if it fits no node, would fit in the old
// agent's place, and has no other node coming. An old agent that is not `serving` is not worth
// keeping, and makes way for any new one that fits no node.
bool MustStopOldAgent(const ModelPool& pool, const std::optional<Rollout>& rollout, bool serving,
                      absl::Time now);

}  // namespace rekindle
