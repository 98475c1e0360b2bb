#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "core/base/fair_share.h"
#include "core/placement_log.h"
#include "net/cluster/session.h"

namespace rekindle {

// Asks every agent for a request's placements. Searches run one at a time, since each costs a call
// to each agent. For the HTTP client's thread only.
class PlacementSearch {
 public:
  using Done = std::function<void(StatusOr<std::vector<PlacementRecord>>)>;

  // ResourceExhausted if too many are waiting. An agent that does not answer has found nothing.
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
