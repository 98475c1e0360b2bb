// Other systems' routers, from their published rules. docs/simulate.md lists them.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "controller/placement/placer.h"
#include "tools/simulate/shared_volume.h"
#include "tools/simulate/simulation_context.h"

namespace rekindle {

// A policy that may also follow the requests that it placed, as a proxy does.
class RoutingPolicy : public PlacementPolicy {
 public:
  using Fetch = Placement::Peer;

  // Other routers have no such estimate. Their engines read the shared volume all the same.
  bool CountsRemoteTiers() const override { return false; }

  // Names the request of the last Choose(), and says what its engine should fetch first.
  virtual std::optional<Fetch> OnPlaced(uint64_t /*request*/) { return std::nullopt; }
  virtual void OnFirstToken(uint64_t /*request*/) {}
  virtual void OnEnd(uint64_t /*request*/) {}
};

const std::vector<std::string>& PolicyNames();

// The deployment's policy. It ignores the settings of others.
StatusOr<std::unique_ptr<RoutingPolicy>> NewRoutingPolicy(SimulationContext& world,
                                                          const SharedVolume& shared);
// Fails on a setting that none of `policies` has.
Status CheckPolicySettings(const SimulatedDeployment& deployment,
                           std::span<const std::string> policies);

}  // namespace rekindle
