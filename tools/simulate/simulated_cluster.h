#pragma once

#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "controller/routing/router_core.h"
#include "tools/simulate/routing_policies.h"
#include "tools/simulate/simulated_cache.h"
#include "tools/simulate/simulated_engine.h"
#include "tools/simulate/simulated_volume.h"
#include "tools/simulate/simulation_context.h"

namespace rekindle {

// A deployment's controllers and nodes. Each controller runs the production RouterCore, and this
// class models the network between them and the nodes: a request takes the profile's
// `request-overhead` to reach its engine, events come back at once, and reports are periodic and
// late. Not thread-safe.
class SimulatedCluster final : SimulatedEngine::Listener {
 public:
  using StreamId = RouterCore::StreamId;

  // Receives what the routers send to their clients. No method may call the cluster.
  class Clients {
   public:
    virtual ~Clients() = default;
    // This is called each time that a router sends the request to an engine.
    virtual void OnPlaced(StreamId id, const Placement& placement) = 0;
    virtual void OnEvent(StreamId id, const GenerateEvent& event) = 0;
  };

  struct Node {
    Node(SimulationContext& context, SimulatedVolume& volume, std::vector<SimulatedCache*>& peers);

    SimulatedCache cache;
    std::deque<SimulatedEngine> engines;
    // The requests that have arrived since the last report, each with the router that placed it.
    std::vector<std::pair<RouterCore*, Placement>> arrived;
    int attempts = 0;  // The requests that are running here or are on their way here.
    bool is_draining = false;
    bool has_left = false;
  };

  SimulatedCluster(SimulationContext& context, Clients& clients);
  ~SimulatedCluster() override;

  // Creates the controllers and nodes. Fails if the deployment names an unknown routing policy.
  Status Start();
  // Controllers take requests in turn, by `id`, which must be unique and less than 2^48.
  void Submit(StreamId id, GenerateRequest request);
  // Applies those of the deployment's disturbances that affect the cluster.
  void Disturb();

  const std::deque<Node>& nodes() const { return nodes_; }
  const SimulatedVolume& volume() const { return volume_; }

 private:
  class Controller;
  class AttemptHandle;

  Controller& ControllerOf(StreamId id) { return *controllers_[id % controllers_.size()]; }
  void AddNode();
  void Arrive(RouterCore::AttemptId attempt, const Placement& placement, GenerateRequest request,
              std::vector<BlockKey> keys);
  void OnEvent(RequestId id, GenerateEvent event) override;
  void Report(int agent, Nanos delay);

  SimulationContext& context_;
  Clients& clients_;
  SimulatedVolume volume_;
  std::vector<SimulatedCache*> caches_;
  std::deque<Node> nodes_;
  // The node of each attempt whose engine has not yet sent its last event.
  absl::flat_hash_map<RequestId, Node*> open_attempts_;
  std::vector<std::unique_ptr<Controller>> controllers_;
};

}  // namespace rekindle
