#include "controller/fleet/fleet.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "core/base/clock.h"

namespace rekindle {
namespace {

constexpr absl::Duration kTickInterval = absl::Milliseconds(250);
// How long a stopping controller waits for agents to take the token counts of its last requests.
constexpr auto kLastCountsTimeout = std::chrono::seconds(1);
constexpr absl::Duration kLastCountsPollInterval = absl::Milliseconds(5);

// Returns whether a held request for the model `name` would now get a binding or a final error.
bool CanBeAnswered(const std::string& name, const ModelRegistry::Names& names) {
  if (names.ready.contains(name)) return true;
  // A request that names no model is held only until a default model is known, or none can come.
  if (name.empty()) return names.are_complete || !names.listed.empty();
  return names.are_complete && !names.listed.contains(name);
}

}  // namespace

Fleet::Fleet(const FleetOptions& options, Metrics metrics)
    : engine_wait_(options.engine_wait),
      registry_(std::move(metrics), options.engine_wait),
      agents_({.prepare = options.prepare,
               .token = options.token,
               .agent_timeout = options.agent_timeout,
               .on_model_ready = [this] { ReleaseHeldRequests(); }},
              *client_, registry_, placements_) {
  client_->Post([this] { Tick(); });
  client_->Start("agents");
}

Fleet::~Fleet() {
  std::promise<void> sent;
  const std::future<void> are_sent = sent.get_future();
  client_->Post([this, &sent] { SignalWhenCountsAreSent(sent); });
  are_sent.wait_for(kLastCountsTimeout);
  client_->Stop();
  registry_.StopRouters();
}

void Fleet::SignalWhenCountsAreSent(std::promise<void>& sent) {
  const auto has_sent = [](const cluster::AgentEndpoint& agent) { return agent.counts->empty(); };
  if (std::ranges::all_of(agents_.ConnectedAgents(), has_sent)) return sent.set_value();
  client_->PostAfter(kLastCountsPollInterval, [this, &sent] { SignalWhenCountsAreSent(sent); });
}

void Fleet::SetAgents(std::vector<AgentTarget> agents) {
  client_->Post([this, agents = std::move(agents)] { agents_.SetTargets(agents); });
}

void Fleet::SetTenants(std::vector<std::string> tenants) {
  client_->Post([this, tenants = std::move(tenants)] { agents_.SetTenants(tenants); });
}

std::vector<PoolState> Fleet::Pools() const {
  return registry_.Pools([&](const PoolTarget& pool) { return held_.CountFor(pool.model_names); });
}

void Fleet::Tick() {
  agents_.Tick(kTickInterval);
  has_tried_all_ = agents_.has_tried_all();
  ReleaseHeldRequests();
  registry_.DropUnusedGroups();
  client_->PostAfter(kTickInterval, [this] { Tick(); });
}

void Fleet::Await(HeldRequest request) {
  const absl::Duration max_wait = registry_.MaxWait(request.name).value_or(engine_wait_);
  const Status added = held_.Add(request, max_wait, MonotonicNow());
  if (!added.ok()) request.done(added);
}

void Fleet::ReleaseHeldRequests() {
  const bool is_shut = registry_.is_shut();
  const ModelRegistry::Names names = registry_.ModelNames();
  const auto may_go_on = [&](const std::string& name) {
    return is_shut || CanBeAnswered(name, names);
  };
  for (const auto& [done, status] : held_.Release(may_go_on, MonotonicNow())) {
    done(is_shut ? Unavailable("the server is shutting down") : status);
  }
}

// The controller that placed a request has all of its records. Any other controller has none, and
// must collect them from the agents, each of which has the records of its own placements.
void Fleet::FindPlacements(const std::string& request_id, const std::string& asker,
                           PlacementSearch::Done done) {
  if (auto own = placements_.Find(request_id); !own.empty()) return done(std::move(own));
  client_->Post([this, request_id, asker, done = std::move(done)] {
    search_.Start(agents_.ConnectedAgents(), request_id, asker, done);
  });
}

}  // namespace rekindle
