// The rule behind rekindle_desired_agents. docs/autoscaling.md explains it.
#pragma once

#include <deque>

#include "absl/time/time.h"
#include "controller/fleet/fleet_control.h"

namespace rekindle {

struct ScalingInput {
  PoolState state;
  int replicas = 0;  // As the pool's spec has it now.
  absl::Duration target_itl;
  absl::Duration scale_down_delay;
};

// How many agents would carry the present load within the targets. It is a sum of work, so agents
// that are still starting do not inflate it.
double AgentsNeeded(const PoolState& state, absl::Duration target_itl);

// Damps that figure for one pool. Not thread-safe.
class Autoscaler {
 public:
  // Call it about once a second. The result has no bounds but 0.
  int Update(const ScalingInput& input, absl::Time now);

 private:
  struct Sample {
    absl::Time time;
    double agents;
  };

  int Recommend(const ScalingInput& input, absl::Time now);

  bool started_ = false;
  std::deque<Sample> needs_;            // Of the last seconds.
  std::deque<Sample> recommendations_;  // Of the scale-down delay, each lower than the one before.
};

}  // namespace rekindle
