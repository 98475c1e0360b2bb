#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "controller/fleet/agent_connection.h"
#include "controller/fleet/fleet_control.h"
#include "controller/fleet/held_request_queue.h"
#include "controller/fleet/model_card_cache.h"
#include "controller/fleet/placement_search.h"
#include "controller/routing/router.h"
#include "core/base/metrics.h"
#include "core/model_catalog.h"

namespace rekindle {

struct FleetOptions {
  ModelCardCache::Prepare prepare;
  std::function<std::string()> token = [] { return ""; };  // Asked at every call to an agent.
  absl::Duration agent_timeout = absl::Seconds(5);         // Of silence.
  // How long a request waits while its model has no engine ready, unless its pool says.
  absl::Duration engine_wait = absl::Seconds(30);
};

// A controller's agents. Those of one pool that run the very same model form a group with a router
// of its own, so that one model's tokens never reach another. Thread-safe. It must outlive the
// bindings that it hands out.
class Fleet final : public ModelCatalog, public FleetControl {
 public:
  Fleet(FleetOptions options, Metrics metrics);
  ~Fleet() override;

  void SetAgents(std::vector<AgentTarget> agents) override;
  void SetPools(std::vector<PoolTarget> pools) override;
  std::vector<PoolState> Pools() const override;

  // Has agents start these tenants' counters at zero.
  void SetTenants(std::vector<std::string> tenants);
  // Whether agents have been set, and each has been reached or has failed at least once.
  bool has_tried_all() const { return has_tried_all_; }
  // Fails the requests that are waiting or running, so that their clients learn why.
  void Shut();

  std::vector<ModelListing> List() const override;
  bool knows_all_names() const override;
  std::optional<ModelBinding> Bind(const std::string& name,
                                   absl::FunctionRef<std::string()> conversation) override;
  void Await(HeldRequest waiter) override;
  void FindPlacements(const std::string& request_id, const std::string& asker,
                      PlacementSearch::Done done) override;

 private:
  struct Group {
    std::string model_id;
    std::vector<std::string> names;  // As its agents say.
    PoolLabels labels;
    std::shared_ptr<const ModelCardCache::Model> model;
    std::shared_ptr<Router> router;
    int members = 0;
    int ready_engines = 0;
  };

  struct Member {
    AgentTarget target;
    std::string name;
    int number = 0;
    std::shared_ptr<AgentConnection> connection;
    Group* group = nullptr;  // It stays while the agent is away, so that its model is still known.
    std::shared_ptr<cluster::Session> session;
    std::map<int, EngineLoad> engines;
    cluster::Activity activity;
  };

  // These are for the client's thread.
  bool HasUnsentCounts() const;
  void Tick();
  void AddMember(const AgentTarget& target);
  void OnOpen(Member& member, const cluster::Description& description,
              std::shared_ptr<const ModelCardCache::Model> model,
              std::shared_ptr<cluster::Session> session);
  void OnUpdate(Member& member, cluster::Update& update);
  void OnEnd(Member& member);
  void ReleaseWaiters();

  // These need `mutex_`.
  Group& GroupFor(const Member& member, const cluster::Description& description,
                  std::shared_ptr<const ModelCardCache::Model> model);
  const PoolTarget* FindPool(const std::string& name) const;
  const std::vector<std::string>& NamesOf(const Group& group) const;
  std::vector<const Group*> ReadyGroups(const std::string& name) const;
  std::vector<ModelListing> Listings() const;
  bool KnowsAllNames() const;

  const FleetOptions options_;
  const Metrics metrics_;
  PlacementLog placements_;
  const std::unique_ptr<HttpClient> client_ = HttpClient::Create();
  ModelCardCache models_;
  PlacementSearch search_;
  std::atomic<bool> has_tried_all_ = false;
  std::atomic<bool> has_agent_list_ = false;
  cluster::Commands tenants_;

  // Only the client's thread changes members and groups, so it reads them without the lock.
  mutable std::mutex mutex_;
  std::map<std::string, Member> members_;  // By URL.
  std::list<Group> groups_;
  std::vector<PoolTarget> pools_;
  HeldRequestQueue waiting_;
  bool shut_ = false;
};

}  // namespace rekindle
