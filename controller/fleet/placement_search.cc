#include "controller/fleet/placement_search.h"

#include <utility>

namespace rekindle {
namespace {

constexpr absl::Duration kAnswerTimeout = absl::Seconds(2);

}  // namespace

void PlacementSearch::Start(std::vector<cluster::AgentEndpoint> agents, std::string request_id,
                            const std::string& tenant, Done done) {
  if (agents.empty()) return done(std::vector<PlacementRecord>());
  if (!tenant_shares_.Admits(tenant)) {
    return done(ResourceExhausted("too many placements are being looked up; try again"));
  }
  tenant_shares_.Add(tenant);
  searches_.push_back({std::move(agents), std::move(request_id), tenant, std::move(done)});
  if (searches_.size() == 1) AskAgents();
}

void PlacementSearch::AskAgents() {
  const Search& search = searches_.front();
  for (const cluster::AgentEndpoint& agent : search.agents) {
    agent.Fetch(std::string(cluster::kPlacementsPath) + search.request_id, kAnswerTimeout,
                std::bind_front(&PlacementSearch::OnAnswer, this));
  }
}

void PlacementSearch::OnAnswer(const StatusOr<std::string>& answer) {
  Search& search = searches_.front();
  if (answer.ok()) cluster::Decode(*answer, search.found).IgnoreError();
  if (++search.answers < search.agents.size()) return;
  search.done(std::move(search.found));
  tenant_shares_.Add(search.tenant, -1);
  searches_.pop_front();
  if (!searches_.empty()) AskAgents();
}

}  // namespace rekindle
