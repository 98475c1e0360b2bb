#include "controller/fleet/model_registry.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "core/base/sha256.h"

namespace rekindle {
namespace {

// Scores a group for a conversation by weighted rendezvous hashing. Every controller agrees on the
// highest score, and a change of weights moves no more conversations than it must.
double RendezvousScore(const std::string& conversation, const std::string& pool,
                       const std::string& model_id, int weight) {
  const auto hash = std::bit_cast<std::array<uint32_t, 8>>(
      Sha256().AddField(conversation).AddField(pool).AddField(model_id).Finish());
  return -weight / std::log((hash[0] + 0.5) / 0x1p32);
}

}  // namespace

ModelRegistry::ModelRegistry(Metrics metrics, absl::Duration resume_wait)
    : metrics_(std::move(metrics)), resume_wait_(resume_wait) {}

void ModelRegistry::SetPools(std::vector<PoolTarget> pools) {
  for (const PoolTarget& pool : pools) {
    Router::DeclareMetrics(metrics_.ForPool(pool.name, pool.model));
  }
  const std::lock_guard lock(mutex_);
  pools_ = std::move(pools);
}

void ModelRegistry::AddAgent(const AgentTarget& target, std::string name) {
  const std::lock_guard lock(mutex_);
  // The numbers index arrays, so the agent gets the lowest that is free.
  std::vector<bool> taken(agents_.size() + 1);
  for (const auto& [url, other] : agents_) {
    if (other.number < std::ssize(taken)) taken[other.number] = true;
  }
  Agent& agent = agents_[target.url];
  agent.name = std::move(name);
  agent.pool = target.pool;
  while (taken[agent.number]) ++agent.number;
}

void ModelRegistry::RemoveAgent(const std::string& url) {
  const std::lock_guard lock(mutex_);
  if (Group* const group = agents_.at(url).group) --group->agents;
  agents_.erase(url);
}

void ModelRegistry::OnAgentListKnown() {
  const std::lock_guard lock(mutex_);
  has_agent_list_ = true;
}

void ModelRegistry::OnOpen(const std::string& url, const cluster::Description& description,
                           std::shared_ptr<const ModelCardCache::Model> model,
                           Router::AgentLink link) {
  const std::lock_guard lock(mutex_);
  Agent& agent = agents_.at(url);
  if (agent.group != nullptr) --agent.group->agents;
  agent.group = &GroupFor(agent, description, std::move(model));
  ++agent.group->agents;
  agent.group->router->Attach(agent.number, std::move(link));
}

bool ModelRegistry::OnUpdate(const std::string& url, cluster::Update& update) {
  if (update.reports.empty() && !update.activity) return false;
  const std::lock_guard lock(mutex_);
  Agent& agent = agents_.at(url);
  Group& group = *agent.group;
  const bool had_engines = group.ready_engines > 0;
  for (AgentReport& report : update.reports) {
    if (report.engine) {
      EngineLoad& load = agent.engines[report.engine->index];
      group.ready_engines += int{report.engine->load.ready} - int{load.ready};
      load = report.engine->load;
    }
    group.router->OnReport(agent.number, std::move(report));
  }
  if (update.activity) agent.activity = *update.activity;
  return !had_engines && group.ready_engines > 0;
}

void ModelRegistry::OnEnd(const std::string& url) {
  const std::lock_guard lock(mutex_);
  Agent& agent = agents_.at(url);
  for (const auto& [index, load] : std::exchange(agent.engines, {})) {
    agent.group->ready_engines -= int{load.ready};
  }
  agent.group->router->Detach(agent.number);
}

void ModelRegistry::DropUnusedGroups() {
  const std::lock_guard lock(mutex_);
  groups_.remove_if(
      [](const Group& group) { return group.agents == 0 && group.router.use_count() == 1; });
}

void ModelRegistry::ShutDown() {
  const std::lock_guard lock(mutex_);
  shut_down_ = true;
  for (Group& group : groups_) group.router->ShutDown();
}

bool ModelRegistry::is_shut() const {
  const std::lock_guard lock(mutex_);
  return shut_down_;
}

void ModelRegistry::StopRouters() {
  std::unique_lock lock(mutex_);
  const std::list<Group> groups = groups_;
  lock.unlock();  // A router that stops calls its streams' sinks, which may call the registry.
  for (const Group& group : groups) group.router->Stop();
}

std::vector<ModelListing> ModelRegistry::List() const {
  const std::lock_guard lock(mutex_);
  return Listings();
}

bool ModelRegistry::knows_all_names() const {
  const std::lock_guard lock(mutex_);
  return KnowsAllNames();
}

std::optional<ModelBinding> ModelRegistry::Bind(
    const std::string& name, absl::FunctionRef<std::string()> conversation) const {
  std::unique_lock lock(mutex_);
  std::vector<Group> ready;
  for (const Group& group : groups_) {
    if (group.ready_engines > 0 && std::ranges::count(NamesOf(group), name) > 0) {
      ready.push_back(group);
    }
  }
  if (ready.empty() || shut_down_) return std::nullopt;
  lock.unlock();
  const std::string key = ready.size() > 1 ? conversation() : "";
  const Group& chosen = *std::ranges::max_element(ready, {}, [&](const Group& group) {
    return RendezvousScore(key, group.labels.pool, group.model_id, group.ready_engines);
  });
  return ModelBinding{chosen.model->served, chosen.router, chosen.labels};
}

ModelRegistry::Names ModelRegistry::ModelNames() const {
  const std::lock_guard lock(mutex_);
  Names names;
  for (const ModelListing& listing : Listings()) names.listed.insert(listing.name);
  for (const Group& group : groups_) {
    if (group.ready_engines > 0) names.ready.insert(NamesOf(group).begin(), NamesOf(group).end());
  }
  names.are_complete = KnowsAllNames();
  return names;
}

std::optional<absl::Duration> ModelRegistry::MaxWait(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  std::optional<absl::Duration> max_wait;
  for (const PoolTarget& pool : pools_) {
    if (std::ranges::count(pool.model_names, name) == 0) continue;
    max_wait = std::max(max_wait.value_or(pool.max_wait), pool.max_wait);
  }
  return max_wait;
}

std::vector<PoolState> ModelRegistry::Pools(
    absl::FunctionRef<int(const PoolTarget&)> count_held) const {
  const std::lock_guard lock(mutex_);
  std::map<std::string, PoolState> pools;
  for (const PoolTarget& pool : pools_) pools[pool.name].held_requests = count_held(pool);
  for (const auto& [url, agent] : agents_) {
    if (agent.engines.empty()) continue;
    const cluster::Activity& activity = agent.activity;
    AgentState state{
        agent.name, {}, activity.idle, activity.cached_blocks, activity.recent_hit_tokens};
    for (const auto& [index, load] : agent.engines) state.engines.push_back(load);
    pools[agent.group->labels.pool].agents.push_back(std::move(state));
  }
  std::vector<PoolState> states;
  for (auto& [name, pool] : pools) states.emplace_back(std::move(pool)).name = name;
  return states;
}

ModelRegistry::Group& ModelRegistry::GroupFor(const Agent& agent,
                                              const cluster::Description& description,
                                              std::shared_ptr<const ModelCardCache::Model> model) {
  const std::string& pool = agent.pool.empty() ? description.pool : agent.pool;
  const PoolTarget* const target = FindPool(pool);
  for (Group& group : groups_) {
    if (group.labels.pool == pool && group.model_id == description.model_id &&
        (target != nullptr || group.names == description.model_names)) {
      return group;
    }
  }
  const PoolLabels labels{pool, target != nullptr ? target->model : description.model_names[0]};
  return groups_.emplace_back(
      Group{description.model_id, description.model_names, labels, std::move(model),
            std::make_shared<Router>(metrics_.ForPool(labels.pool, labels.model), resume_wait_)});
}

const PoolTarget* ModelRegistry::FindPool(const std::string& name) const {
  const auto pool = std::ranges::find(pools_, name, &PoolTarget::name);
  return pool == pools_.end() ? nullptr : &*pool;
}

const std::vector<std::string>& ModelRegistry::NamesOf(const Group& group) const {
  const PoolTarget* const pool = FindPool(group.labels.pool);
  return pool != nullptr ? pool->model_names : group.names;
}

std::vector<ModelListing> ModelRegistry::Listings() const {
  std::vector<ModelListing> listings;
  for (const Group& group : groups_) {
    if (group.agents == 0) continue;
    for (const std::string& name : NamesOf(group)) {
      listings.push_back({name, group.labels, group.model->max_model_len});
    }
  }
  for (const PoolTarget& pool : pools_) {
    for (const std::string& name : pool.model_names) {
      listings.push_back({name, {pool.name, pool.model}, std::nullopt});
    }
  }
  return listings;
}

// An agent can bring a new model name only if it has never been reached and has not been assigned
// to a pool. An assigned agent takes its pool's names.
bool ModelRegistry::KnowsAllNames() const {
  return has_agent_list_ && std::ranges::all_of(agents_, [](const auto& entry) {
           return entry.second.group != nullptr || !entry.second.pool.empty();
         });
}

}  // namespace rekindle
