// The placement policies that `simulate --policy` can give a router: Rekindle's own, and baselines
// that follow the published rules of other systems. The manual lists those rules.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "controller/placement/placer.h"
#include "tools/simulate/simulated_volume.h"
#include "tools/simulate/simulation_context.h"

namespace rekindle {

// A placement policy that is also told of each request's first token and end, which a proxy sees.
// Not thread-safe.
class RoutingPolicy : public PlacementPolicy {
 public:
  using Fetch = Placement::Peer;

  // The baselines do not estimate what a node could get from the shared volume or from a peer.
  // Their engines still read the volume.
  bool CountsRemoteTiers() const override { return false; }

  // Gives an id to the request of the last Choose(). Returns a prefix that the request's engine
  // should fetch from a peer, if the policy wants that.
  virtual std::optional<Fetch> OnPlaced(uint64_t /*request*/) { return std::nullopt; }
  virtual void OnFirstToken(uint64_t /*request*/) {}
  virtual void OnEnd(uint64_t /*request*/) {}
};

const std::vector<std::string>& PolicyNames();

// Creates the policy that the deployment names. Settings that it does not have are ignored.
StatusOr<std::unique_ptr<RoutingPolicy>> NewRoutingPolicy(SimulationContext& context,
                                                          SimulatedVolume& volume);
// Fails on a setting that none of `policies` has.
Status CheckPolicySettings(const SimulatedDeployment& deployment,
                           std::span<const std::string> policies);

}  // namespace rekindle
