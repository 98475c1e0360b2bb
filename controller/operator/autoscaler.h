// Computes the metric rekindle_desired_agents: how many agents a pool should have.
#pragma once

#include <deque>

#include "absl/time/time.h"
#include "controller/fleet/fleet_control.h"

namespace rekindle {

struct ScalingInput {
  PoolState state;
  int replicas = 0;  // The present value of `replicas` in the pool's spec.
  absl::Duration target_itl;
  absl::Duration scale_down_delay;
};

// Returns how many agents would carry the present load within the latency targets. It is a sum of
// work, so agents that are still starting do not inflate it.
double AgentsNeeded(const PoolState& state, absl::Duration target_itl);

// Smooths AgentsNeeded() over time for one pool, and delays scale-downs. Not thread-safe.
class Autoscaler {
 public:
  // Returns the desired number of agents, without the pool's minimum and maximum applied. Call it
  // about once a second.
  int Update(const ScalingInput& input, absl::Time now);

 private:
  struct Sample {
    absl::Time time;
    double agents;
  };

  int Recommend(const ScalingInput& input, absl::Time now);

  bool started_ = false;
  std::deque<Sample> needs_;  // The recent results of AgentsNeeded().
  // The recommendations within the scale-down delay. Each is lower than the one before, so the
  // first is the highest.
  std::deque<Sample> recommendations_;
};

}  // namespace rekindle
