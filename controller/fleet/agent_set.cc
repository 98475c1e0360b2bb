#include "controller/fleet/agent_set.h"

#include <algorithm>
#include <utility>

#include "core/base/log.h"

namespace rekindle {

AgentSet::AgentSet(Options options, HttpClient& client, ModelRegistry& registry,
                   PlacementLog& placements)
    : options_(std::move(options)),
      client_(client),
      registry_(registry),
      placements_(placements),
      models_(options_.prepare) {}

void AgentSet::SetTargets(const std::vector<AgentTarget>& targets) {
  for (auto next = members_.begin(); next != members_.end();) {
    const auto entry = next++;
    if (std::ranges::count(targets, entry->second.target) > 0) continue;
    entry->second.connection->Close();
    registry_.RemoveAgent(entry->first);
    members_.erase(entry);
  }
  for (const AgentTarget& target : targets) {
    if (!members_.contains(target.url)) Add(target);
  }
  has_targets_ = true;
  registry_.OnAgentListKnown();
}

void AgentSet::SetTenants(const std::vector<std::string>& tenants) {
  if (std::exchange(tenant_list_.tenants, tenants) == tenants) return;
  for (const auto& [url, member] : members_) {
    if (cluster::Session* const session = member.connection->session()) session->Send(tenant_list_);
  }
}

void AgentSet::Tick(absl::Duration elapsed) {
  for (const auto& [url, member] : members_) member.connection->Tick(elapsed);
}

bool AgentSet::has_tried_all() const {
  return has_targets_ && std::ranges::all_of(members_, [](const auto& entry) {
           return entry.second.connection->has_tried();
         });
}

std::vector<cluster::AgentEndpoint> AgentSet::ConnectedAgents() const {
  std::vector<cluster::AgentEndpoint> agents;
  for (const auto& [url, member] : members_) {
    if (member.connection->session() != nullptr) agents.push_back(member.connection->endpoint());
  }
  return agents;
}

void AgentSet::Add(const AgentTarget& target) {
  const StatusOr<HttpUrl> parsed = ParseHttpUrl(target.url);
  if (!parsed.ok()) {
    return LogError("agent {} is left out: {}", target.name, Message(parsed.status()));
  }
  const std::string name = target.name.empty() ? parsed->authority : target.name;
  registry_.AddAgent(target, name);

  AgentConnection::Listener listener;
  listener.on_open = std::bind_front(&AgentSet::OnOpen, this, target.url, name);
  listener.on_update = [this, url = target.url](cluster::Update& update) {
    if (registry_.OnUpdate(url, update)) options_.on_model_ready();
  };
  listener.on_end = [this, url = target.url] { registry_.OnEnd(url); };
  const auto connection = std::make_shared<AgentConnection>(
      name, cluster::AgentEndpoint{&client_, *parsed, options_.token}, options_.agent_timeout,
      models_, std::move(listener));
  members_[target.url] = {target, connection};
  connection->Tick(absl::ZeroDuration());
}

void AgentSet::OnOpen(const std::string& url, const std::string& name,
                      const cluster::Description& description,
                      std::shared_ptr<const ModelCardCache::Model> model,
                      const std::shared_ptr<cluster::Session>& session) {
  // A router calls this on its own thread, so it uses only what is thread-safe.
  const auto record = [&log = placements_, session](PlacementRecord placement) {
    cluster::Commands commands;
    commands.placements.push_back(std::move(placement));
    session->Send(commands);
    log.Add(std::move(commands.placements[0]));
  };
  session->Send(tenant_list_);
  registry_.OnOpen(url, description, std::move(model), {session.get(), session, name, url, record});
}

}  // namespace rekindle
