#include "controller/operator/plan.h"

#include <algorithm>
#include <set>

#include "controller/operator/surge.h"
#include "core/token.h"

namespace rekindle {
namespace {

constexpr size_t kMaxVacantNodes = 32;

// Returns roughly how many tokens would have to be restored or computed elsewhere if the pod were
// removed. Hits count up to their resume points. A page of a checkpoint counts as much as a block
// of KV, since it takes as long to save and to restore.
int64_t CostToLose(const AgentPod& pod, std::span<const AgentState> agents) {
  const auto agent = std::ranges::find(agents, pod.name, &AgentState::name);
  if (agent == agents.end()) return -1;
  int64_t blocks = agent->cached_blocks;
  for (const EngineLoad& engine : agent->engines) blocks += engine.pinned_blocks;
  return agent->recent_hit_tokens + blocks * kBlockTokens;
}

// Chooses the pods that a scale-down removes, and marks them with a low deletion cost. A ReplicaSet
// removes unready pods first, and then those of the lowest deletion cost. So the Deployment shrinks
// only once the marks are visible, and the marks stay until their pods are terminating.
void PlanScaleDown(const ModelPool& pool, int present, std::span<const AgentState> agents,
                   PoolPlan& plan) {
  std::vector<const AgentPod*> ready;
  for (const AgentPod& pod : pool.pods) {
    if (pod.active() && pod.ready) ready.push_back(&pod);
  }
  const int surplus = static_cast<int>(ready.size()) - pool.replicas;
  if (surplus <= 0) {
    for (const AgentPod& pod : pool.pods) {
      if (pod.active() && pod.marked_for_scale_down) plan.unmark.push_back(&pod);
    }
    return;
  }
  if (pool.replicas >= present || pool.replicas == 0) return;
  std::ranges::stable_sort(ready, {}, [&](const AgentPod* pod) {
    return std::pair(!pod->marked_for_scale_down, CostToLose(*pod, agents));
  });
  for (const AgentPod* pod : std::span(ready).first(surplus)) {
    if (!pod->marked_for_scale_down) plan.mark.push_back(pod);
  }
  if (!plan.mark.empty()) plan.replicas = present;
}

// Decides which gated pods may be scheduled. In an update, a new agent waits for the warm node that
// an old one is about to leave, since it would otherwise take any free node at once. It does not
// wait if no agent would be left to serve.
void PlanGates(const ModelPool& pool, absl::Time now, PoolPlan& plan) {
  const bool may_wait =
      pool.nodes_stay_warm &&
      std::ranges::any_of(pool.pods, [](const AgentPod& pod) { return pod.active() && pod.ready; });
  int waiting = 0;
  for (const AgentPod& pod : pool.pods) {
    if (!pod.active() || !pod.gated) continue;
    const auto leaving = std::ranges::count_if(pool.pods, [&](const AgentPod& old) {
      return old.stops_by && now < *old.stops_by && !old.ended && !old.node.empty() &&
             old.revision != pod.revision;
    });
    if (may_wait && waiting < leaving) {
      ++waiting;
    } else {
      plan.ungate.push_back(&pod);
    }
  }
  plan.preferred_nodes = WarmNodes(pool);
  std::erase_if(plan.preferred_nodes, [&](const std::string& node) {
    return std::ranges::any_of(
        pool.pods, [&](const AgentPod& pod) { return pod.active() && pod.node == node; });
  });
}

}  // namespace

PoolPlan PlanPool(const ModelPool& pool, const std::optional<Rollout>& rollout,
                  std::span<const AgentState> agents, absl::Time now, bool serving) {
  PoolPlan plan;
  plan.replicas = pool.replicas;
  if (rollout) PlanScaleDown(pool, rollout->wanted, agents, plan);
  plan.surge = plan.replicas == 1 && !MustStopOldAgent(pool, rollout, serving, now);
  PlanGates(pool, now, plan);
  return plan;
}

std::vector<std::string> WarmNodes(const ModelPool& pool) {
  if (!pool.nodes_stay_warm) return {};
  std::set<std::string> in_use;
  for (const AgentPod& pod : pool.pods) {
    if (pod.active() && pod.ready) in_use.insert(pod.node);
  }
  std::vector<std::string> nodes(in_use.begin(), in_use.end());
  for (const std::string& node : pool.status.warm_nodes) {
    if (!in_use.contains(node) && nodes.size() < in_use.size() + kMaxVacantNodes) {
      nodes.push_back(node);
    }
  }
  return nodes;
}

}  // namespace rekindle
