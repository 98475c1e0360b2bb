#include "controller/operator/fleet_sync.h"

#include <algorithm>

namespace rekindle {
namespace {

std::string ClusterUrl(const std::string& address) {
  const bool ipv6 = address.find(':') != std::string::npos;
  return fmt::format("http://{}:{}", ipv6 ? "[" + address + "]" : address, kClusterPort);
}

}  // namespace

PoolState StateOf(const ModelPool& pool, const std::vector<PoolState>& states) {
  const auto found = std::ranges::find(states, pool.key, &PoolState::name);
  return found == states.end() ? PoolState() : *found;
}

void FleetSync::Update(const std::vector<ModelPool>& pools, const std::vector<AgentPod>& pods,
                       absl::Time now) {
  UpdateTargets(pools, pods);
  UpdateScaling(pools, now);
}

void FleetSync::UpdateTargets(const std::vector<ModelPool>& pools,
                              const std::vector<AgentPod>& pods) {
  std::vector<PoolTarget> pool_targets;
  for (const ModelPool& pool : pools) {
    pool_targets.push_back({pool.key, pool.model_label(), pool.model_names, pool.max_wait});
  }
  if (pool_targets != pools_) fleet_.SetPools(pools_ = std::move(pool_targets));

  // A lost node's pod may still list an address that a newer pod has been given.
  std::map<std::string, const AgentPod*> by_address;
  for (const AgentPod& pod : pods) {
    if (!pod.should_connect) continue;
    const AgentPod*& holder = by_address[pod.address];
    if (holder == nullptr || holder->created < pod.created) holder = &pod;
  }
  std::vector<AgentTarget> agents;
  for (const auto& [address, pod] : by_address) {
    agents.push_back({ClusterUrl(address), pod->name, pod->pool_key});
  }
  if (agents != agents_) fleet_.SetAgents(agents_ = std::move(agents));
}

void FleetSync::UpdateScaling(const std::vector<ModelPool>& pools, absl::Time now) {
  const std::vector<PoolState> states = fleet_.Pools();
  const std::lock_guard lock(mutex_);
  // A metric's series cannot be removed, so that of a deleted pool is set to 0.
  std::erase_if(scaling_, [&](const auto& entry) {
    if (std::ranges::find(pools, entry.first, &ModelPool::uid) != pools.end()) return false;
    entry.second.gauge->Set(0);
    return true;
  });
  for (const ModelPool& pool : pools) {
    Scaling& scaling = scaling_[pool.uid];
    scaling.desired = scaling.autoscaler.Update(
        {StateOf(pool, states), pool.replicas, pool.target_itl, pool.scale_down_delay}, now);
    scaling.replicas = pool.replicas;
    prometheus::Gauge& gauge =
        metrics_.ForPool(pool.key, pool.model_label())
            .Gauge("rekindle_desired_agents", "The agents that the pool's load calls for.");
    if (scaling.gauge != nullptr && scaling.gauge != &gauge) scaling.gauge->Set(0);
    scaling.gauge = &gauge;
    gauge.Set(scaling.desired);
  }
}

std::optional<int> FleetSync::DesiredAgents(const ModelPool& pool) const {
  const std::lock_guard lock(mutex_);
  const auto found = scaling_.find(pool.uid);
  if (found == scaling_.end() || found->second.replicas != pool.replicas) return std::nullopt;
  return found->second.desired;
}

}  // namespace rekindle
