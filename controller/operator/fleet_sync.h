#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "controller/fleet/fleet_control.h"
#include "controller/operator/autoscaler.h"
#include "controller/operator/model_pool.h"
#include "core/base/metrics.h"

namespace rekindle {

// What every replica does, leading or not: it tells the fleet of pools and agents, and keeps
// rekindle_desired_agents. It makes no call to the API server.
class FleetSync {
 public:
  FleetSync(FleetControl& fleet, const Metrics& metrics) : fleet_(fleet), metrics_(metrics) {}

  // For one thread, after each change and about once a second.
  void Update(const std::vector<ModelPool>& pools, const std::vector<AgentPod>& pods,
              absl::Time now);

  // Nothing until Update has seen the pool with these replicas: an older figure could undo another
  // controller's waking of it. Thread-safe.
  std::optional<int> DesiredAgents(const ModelPool& pool) const;

 private:
  struct Scaling {
    Autoscaler autoscaler;
    int desired = 0;
    int replicas = 0;  // Those for which it was worked out.
    prometheus::Gauge* gauge = nullptr;
  };

  void UpdateTargets(const std::vector<ModelPool>& pools, const std::vector<AgentPod>& pods);
  void UpdateScaling(const std::vector<ModelPool>& pools, absl::Time now);

  FleetControl& fleet_;
  const Metrics metrics_;
  std::vector<PoolTarget> pools_;
  std::vector<AgentTarget> agents_;
  mutable std::mutex mutex_;
  std::map<std::string, Scaling> scaling_;  // By the pool's uid.
};

// The fleet's view of one pool; empty if it has none.
PoolState StateOf(const ModelPool& pool, const std::vector<PoolState>& states);

}  // namespace rekindle
