#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "core/base/fair_share.h"
#include "core/placement_log.h"
#include "net/cluster/session.h"

namespace rekindle {

// Asks every agent for a request's placement records. Searches run one at a time, since each costs
// a call to each agent. Only the HTTP client's thread may use it.
class PlacementSearch {
 public:
  using Done = std::function<void(StatusOr<std::vector<PlacementRecord>>)>;

  // Calls `done` with the records, or with ResourceExhausted if too many searches are waiting. An
  // agent that does not answer counts as having no records.
  void Start(std::vector<cluster::AgentEndpoint> agents, std::string request_id,
             const std::string& tenant, Done done);

 private:
  struct Search {
    std::vector<cluster::AgentEndpoint> agents;
    std::string request_id;
    std::string tenant;
    Done done;
    std::vector<PlacementRecord> found = {};
    size_t answers = 0;
  };

  void AskAgents();
  void OnAnswer(const StatusOr<std::string>& answer);

  std::deque<Search> searches_;
  FairShare tenant_shares_{64};
};

}  // namespace rekindle
