#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "controller/fleet/agent_connection.h"
#include "controller/fleet/fleet_control.h"
#include "controller/fleet/model_card_cache.h"
#include "controller/fleet/model_registry.h"
#include "core/placement_log.h"

namespace rekindle {

// Keeps one connection to each agent that a controller has been told of, and passes what those
// agents say to the registry. Only the HTTP client's thread may use it.
class AgentSet {
 public:
  struct Options {
    ModelCardCache::Prepare prepare;
    std::function<std::string()> token;
    absl::Duration agent_timeout;
    // This is called when a model that had no ready engine gains one.
    std::function<void()> on_model_ready;
  };

  // Each placement is added to `placements`, and sent to its agent too. The three references must
  // outlive the set.
  AgentSet(Options options, HttpClient& client, ModelRegistry& registry, PlacementLog& placements);

  // Connects to the agents that are new in `targets`, and closes the connections to those missing.
  void SetTargets(const std::vector<AgentTarget>& targets);
  // Sends the list of tenants to the connected agents, and to each agent that connects later.
  void SetTenants(const std::vector<std::string>& tenants);
  // Says that `elapsed` has passed, which drives heartbeats, timeouts and reconnection.
  void Tick(absl::Duration elapsed);

  // Returns true if the targets have been set, and each has been reached or has failed once.
  bool has_tried_all() const;
  std::vector<cluster::AgentEndpoint> ConnectedAgents() const;

 private:
  struct Member {
    AgentTarget target;
    std::shared_ptr<AgentConnection> connection;
  };

  void Add(const AgentTarget& target);
  void OnOpen(const std::string& url, const std::string& name,
              const cluster::Description& description,
              std::shared_ptr<const ModelCardCache::Model> model,
              const std::shared_ptr<cluster::Session>& session);

  const Options options_;
  HttpClient& client_;
  ModelRegistry& registry_;
  PlacementLog& placements_;
  ModelCardCache models_;
  std::map<std::string, Member> members_;  // The keys are URLs.
  cluster::Commands tenant_list_;
  bool has_targets_ = false;
};

}  // namespace rekindle
