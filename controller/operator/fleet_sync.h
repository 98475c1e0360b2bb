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

// Tells the fleet which pools and agents exist, and updates rekindle_desired_agents. Every
// controller replica does this, whether it leads or not. It makes no call to the API server.
class FleetSync {
 public:
  FleetSync(FleetControl& fleet, const Metrics& metrics) : fleet_(fleet), metrics_(metrics) {}

  // One thread must call this, after each change and about once a second.
  void Update(const std::vector<ModelPool>& pools, const std::vector<AgentPod>& pods,
              absl::Time now);

  // Returns nothing until Update() has seen the pool with its present `replicas`, because an older
  // figure could scale back to zero a pool that another controller has just scaled up. Thread-safe.
  std::optional<int> DesiredAgents(const ModelPool& pool) const;

 private:
  struct Scaling {
    Autoscaler autoscaler;
    int desired = 0;
    int replicas = 0;  // The pool's `replicas` when `desired` was computed.
    prometheus::Gauge* gauge = nullptr;
  };

  void UpdateTargets(const std::vector<ModelPool>& pools, const std::vector<AgentPod>& pods);
  void UpdateScaling(const std::vector<ModelPool>& pools, absl::Time now);

  FleetControl& fleet_;
  const Metrics metrics_;
  std::vector<PoolTarget> pools_;
  std::vector<AgentTarget> agents_;
  mutable std::mutex mutex_;
  std::map<std::string, Scaling> scaling_;  // The keys are the pools' uids.
};

// Returns the pool's entry in `states`, or an empty state if it has none.
PoolState StateOf(const ModelPool& pool, const std::vector<PoolState>& states);

}  // namespace rekindle
