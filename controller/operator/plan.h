// Decides what to do next about a pool's pods, from its present state. These functions do no I/O.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "controller/fleet/fleet_control.h"
#include "controller/operator/model_pool.h"

namespace rekindle {

struct PoolPlan {
  int replicas = 0;    // The number of replicas to give the Deployment.
  bool surge = false;  // If this is set, an update starts the new agent before it stops the old.
  // The pods to mark as the first to go in a scale-down, those to unmark, and those whose
  // scheduling gate is to be removed. The pointers point into the pool.
  std::vector<const AgentPod*> mark;
  std::vector<const AgentPod*> unmark;
  std::vector<const AgentPod*> ungate;
  // The nodes that ungated pods should prefer, with the best first.
  std::vector<std::string> preferred_nodes;
};

// `rollout` is empty if there is no Deployment. `now` is the wall clock, as in the objects.
// `serving` is false if no agent of the pool has been reachable for a while.
PoolPlan PlanPool(const ModelPool& pool, const std::optional<Rollout>& rollout,
                  std::span<const AgentState> agents, absl::Time now, bool serving = true);

// Returns the warm nodes, which are those that hold the pool's NVMe cache. The most recently used
// come first.
std::vector<std::string> WarmNodes(const ModelPool& pool);

}  // namespace rekindle
