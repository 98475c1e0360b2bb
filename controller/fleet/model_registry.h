#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "controller/fleet/fleet_control.h"
#include "controller/fleet/model_card_cache.h"
#include "controller/routing/router.h"
#include "core/base/metrics.h"
#include "core/model_catalog.h"
#include "net/cluster/protocol.h"

namespace rekindle {

// Knows which models a controller's agents run, and under which names clients may ask for them.
// The agents of one pool that run exactly the same model form a group. Each group has a router of
// its own, so that one model's tokens never reach another model.
//
// Thread-safe: one mutex guards everything. The class does no I/O.
class ModelRegistry {
 public:
  // A snapshot of the model names that the registry knows.
  struct Names {
    std::set<std::string> listed;
    std::set<std::string> ready;  // The names that have an engine ready.
    bool are_complete = false;    // See ModelCatalog::knows_all_names().
  };

  // `resume_wait` is how long a stream that has lost its engine waits for another to be ready.
  ModelRegistry(Metrics metrics, absl::Duration resume_wait);

  void SetPools(std::vector<PoolTarget> pools);

  // An agent is identified by its target's URL. It must have no session when it is removed.
  void AddAgent(const AgentTarget& target, std::string name);
  void RemoveAgent(const std::string& url);
  // Call this once every agent of the initial list has been added. Until then, knows_all_names() is
  // false.
  void OnAgentListKnown();

  // Call these three when an agent's session opens, brings an update, and ends. OnUpdate() takes
  // the reports out of `update`, and returns true if they gave a ready engine to a group that had
  // none.
  void OnOpen(const std::string& url, const cluster::Description& description,
              std::shared_ptr<const ModelCardCache::Model> model, Router::AgentLink link);
  bool OnUpdate(const std::string& url, cluster::Update& update);
  void OnEnd(const std::string& url);

  // Drops the groups that have no agents. A group is kept while requests are bound to it, since its
  // agents may yet come back.
  void DropUnusedGroups();
  // Fails the running requests, and makes Bind() return nothing from now on.
  void ShutDown();
  bool is_shut() const;
  // Blocks until every router has stopped.
  void StopRouters();

  // ModelCatalog describes these three.
  std::vector<ModelListing> List() const;
  bool knows_all_names() const;
  std::optional<ModelBinding> Bind(const std::string& name,
                                   absl::FunctionRef<std::string()> conversation) const;

  Names ModelNames() const;
  // Returns the longest `max_wait` of the pools that have the model `name`, if any has.
  std::optional<absl::Duration> MaxWait(const std::string& name) const;
  // `count_held` says how many requests wait for a pool. It must not call the registry.
  std::vector<PoolState> Pools(absl::FunctionRef<int(const PoolTarget&)> count_held) const;

 private:
  struct Group {
    std::string model_id;
    std::vector<std::string> names;  // The agents' names for the model. A pool's override them.
    PoolLabels labels;
    std::shared_ptr<const ModelCardCache::Model> model;
    std::shared_ptr<Router> router;
    int agents = 0;
    int ready_engines = 0;
  };

  struct Agent {
    std::string name;
    std::string pool;  // If this is empty, the agent's own description names its pool.
    int number = 0;    // Routers know the agent by this number.
    // This stays set while the agent is disconnected, so that its model is still listed.
    Group* group = nullptr;
    std::map<int, EngineLoad> engines;
    cluster::Activity activity;
  };

  // The caller of these must hold `mutex_`.
  Group& GroupFor(const Agent& agent, const cluster::Description& description,
                  std::shared_ptr<const ModelCardCache::Model> model);
  const PoolTarget* FindPool(const std::string& name) const;
  const std::vector<std::string>& NamesOf(const Group& group) const;
  std::vector<ModelListing> Listings() const;
  bool KnowsAllNames() const;

  const Metrics metrics_;
  const absl::Duration resume_wait_;

  mutable std::mutex mutex_;
  std::map<std::string, Agent> agents_;  // The keys are URLs.
  std::list<Group> groups_;
  std::vector<PoolTarget> pools_;
  bool has_agent_list_ = false;
  bool shut_down_ = false;
};

}  // namespace rekindle
