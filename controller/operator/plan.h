// What to do next about a pool's pods. Pure: the present state goes in, and a plan comes out.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "controller/fleet/fleet_control.h"
#include "controller/operator/model_pool.h"

namespace rekindle {

struct PoolPlan {
  int replicas = 0;    // For the Deployment.
  bool surge = false;  // An update starts the new agent before it stops the old.
  // These point into the pool.
  std::vector<const AgentPod*> mark;
  std::vector<const AgentPod*> unmark;
  std::vector<const AgentPod*> ungate;
  std::vector<std::string> preferred_nodes;  // For those, the best first.
};

// `rollout` is empty if there is no Deployment. `now` is the wall clock, as in the objects.
// `serving` is false if no agent of the pool has been reachable for a while.
PoolPlan PlanPool(const ModelPool& pool, const std::optional<Rollout>& rollout,
                  std::span<const AgentState> agents, absl::Time now, bool serving = true);

// The nodes that hold the pool's NVMe cache, the most recently used first.
std::vector<std::string> WarmNodes(const ModelPool& pool);

}  // namespace rekindle
