#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "controller/fleet/agent_set.h"
#include "controller/fleet/fleet_control.h"
#include "controller/fleet/held_request_queue.h"
#include "controller/fleet/model_registry.h"
#include "controller/fleet/placement_search.h"
#include "core/base/metrics.h"
#include "core/model_catalog.h"

namespace rekindle {

struct FleetOptions {
  ModelCardCache::Prepare prepare;
  // Returns the cluster token. It is asked at every call to an agent, so the token may change.
  std::function<std::string()> token = [] { return ""; };
  absl::Duration agent_timeout = absl::Seconds(5);  // An agent that is silent this long is lost.
  // How long a request waits while its model has no engine ready, unless its pool sets a time.
  absl::Duration engine_wait = absl::Seconds(30);
};

// Presents a controller's agents as a catalog of models. It owns the thread that talks to agents,
// and joins four parts:
//   AgentSet          keeps a connection to each agent
//   ModelRegistry     groups the agents by model, with a router for each group
//   HeldRequestQueue  holds the requests whose model has no engine ready
//   PlacementSearch   asks the agents for a request's placement records
// Thread-safe. It must outlive the bindings that it hands out.
class Fleet final : public ModelCatalog, public FleetControl {
 public:
  Fleet(const FleetOptions& options, Metrics metrics);
  ~Fleet() override;

  void SetAgents(std::vector<AgentTarget> agents) override;
  void SetPools(std::vector<PoolTarget> pools) override { registry_.SetPools(std::move(pools)); }
  std::vector<PoolState> Pools() const override;

  // Makes the agents export these tenants' counters, at zero, before their first requests.
  void SetTenants(std::vector<std::string> tenants);
  // Returns true once SetAgents() has taken effect, and each agent has been reached or has failed
  // at least once.
  bool has_tried_all() const { return has_tried_all_; }
  // Fails the requests that are held or running, so that their clients learn why.
  void ShutDown() { registry_.ShutDown(); }

  std::vector<ModelListing> List() const override { return registry_.List(); }
  bool knows_all_names() const override { return registry_.knows_all_names(); }
  std::optional<ModelBinding> Bind(const std::string& name,
                                   absl::FunctionRef<std::string()> conversation) override {
    return registry_.Bind(name, conversation);
  }
  void Await(HeldRequest request) override;
  void FindPlacements(const std::string& request_id, const std::string& asker,
                      PlacementSearch::Done done) override;

 private:
  // These run on the client's thread.
  void Tick();
  void ReleaseHeldRequests();
  void SignalWhenCountsAreSent(std::promise<void>& sent);

  const absl::Duration engine_wait_;
  PlacementLog placements_;
  const std::unique_ptr<HttpClient> client_ = HttpClient::Create();
  ModelRegistry registry_;
  HeldRequestQueue held_;
  std::atomic<bool> has_tried_all_ = false;

  // Only the client's thread uses these two.
  AgentSet agents_;
  PlacementSearch search_;
};

}  // namespace rekindle
