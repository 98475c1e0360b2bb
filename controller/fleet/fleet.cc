#include "controller/fleet/fleet.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>
#include <utility>

#include "absl/time/clock.h"
#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/base/sha256.h"

namespace rekindle {
namespace {

constexpr absl::Duration kTickInterval = absl::Milliseconds(250);
// How long a controller that stops waits for agents to take the counts of its last requests.
constexpr absl::Duration kLastCountsTimeout = absl::Seconds(1);

// Weighted rendezvous hashing: every controller agrees on the highest score, and a change of
// weights moves no more conversations than it must.
double Score(const std::string& conversation, const std::string& pool, const std::string& model_id,
             int weight) {
  const auto hash = std::bit_cast<std::array<uint32_t, 8>>(
      Sha256().AddField(conversation).AddField(pool).AddField(model_id).Finish());
  return -weight / std::log((hash[0] + 0.5) / 0x1p32);
}

}  // namespace

Fleet::Fleet(FleetOptions options, Metrics metrics)
    : options_(std::move(options)), metrics_(std::move(metrics)), models_(options_.prepare) {
  client_->Post([this] { Tick(); });
  client_->Start("agents");
}

Fleet::~Fleet() {
  const absl::Time deadline = MonotonicNow() + kLastCountsTimeout;
  while (HasUnsentCounts() && MonotonicNow() < deadline) absl::SleepFor(absl::Milliseconds(5));
  client_->Stop();
  for (Group& group : groups_) group.router->Stop();
}

bool Fleet::HasUnsentCounts() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(members_, [](const auto& entry) {
    const Member& member = entry.second;
    return member.session && !member.connection->remote().counts->empty();
  });
}

void Fleet::SetAgents(std::vector<AgentTarget> agents) {
  client_->Post([this, agents = std::move(agents)] {
    for (auto next = members_.begin(); next != members_.end();) {
      const auto entry = next++;
      Member& member = entry->second;
      if (std::ranges::count(agents, member.target) > 0) continue;
      member.connection->Close();
      const std::lock_guard lock(mutex_);
      if (member.group != nullptr) --member.group->members;
      members_.erase(entry);
    }
    for (const AgentTarget& target : agents) {
      if (!members_.contains(target.url)) AddMember(target);
    }
    has_agent_list_ = true;
  });
}

void Fleet::SetPools(std::vector<PoolTarget> pools) {
  for (const PoolTarget& pool : pools)
    Router::DeclareMetrics(metrics_.ForPool(pool.name, pool.model));
  const std::lock_guard lock(mutex_);
  pools_ = std::move(pools);
}

void Fleet::SetTenants(std::vector<std::string> tenants) {
  client_->Post([this, tenants = std::move(tenants)] {
    if (std::exchange(tenants_.tenants, tenants) == tenants) return;
    for (const auto& [url, member] : members_) {
      if (member.session) member.session->Send(tenants_);
    }
  });
}

void Fleet::Shut() {
  const std::lock_guard lock(mutex_);
  shut_ = true;
  for (Group& group : groups_) group.router->Shut();
}

void Fleet::Tick() {
  bool has_tried_all = has_agent_list_;
  for (auto& [url, member] : members_) {
    member.connection->Tick(kTickInterval);
    has_tried_all &= member.connection->has_tried();
  }
  has_tried_all_ = has_tried_all;
  ReleaseWaiters();
  {
    // A group without agents stays while requests are bound to it: theirs may yet come back.
    const std::lock_guard lock(mutex_);
    groups_.remove_if(
        [](const Group& group) { return group.members == 0 && group.router.use_count() == 1; });
  }
  client_->PostAfter(kTickInterval, [this] { Tick(); });
}

void Fleet::AddMember(const AgentTarget& target) {
  const StatusOr<HttpUrl> url = ParseHttpUrl(target.url);
  if (!url.ok()) return LogError("agent {} is left out: {}", target.name, Message(url.status()));
  std::set<int> taken;
  for (const auto& [other_url, other] : members_) taken.insert(other.number);

  std::unique_lock lock(mutex_);
  Member& member = members_[target.url];
  member.target = target;
  member.name = target.name.empty() ? url->authority : target.name;
  while (taken.contains(member.number)) ++member.number;
  member.connection = std::make_shared<AgentConnection>(
      member.name, cluster::AgentEndpoint{client_.get(), *url, options_.token},
      options_.agent_timeout, models_,
      AgentConnection::Listener{std::bind_front(&Fleet::OnOpen, this, std::ref(member)),
                                std::bind_front(&Fleet::OnUpdate, this, std::ref(member)),
                                std::bind_front(&Fleet::OnEnd, this, std::ref(member))});
  lock.unlock();
  member.connection->Tick(absl::ZeroDuration());
}

Fleet::Group& Fleet::GroupFor(const Member& member, const cluster::Description& description,
                              std::shared_ptr<const ModelCardCache::Model> model) {
  const std::string& pool = member.target.pool.empty() ? description.pool : member.target.pool;
  const PoolTarget* const target = FindPool(pool);
  for (Group& group : groups_) {
    if (group.labels.pool == pool && group.model_id == description.model_id &&
        (target != nullptr || group.names == description.model_names)) {
      return group;
    }
  }
  const PoolLabels labels{pool, target != nullptr ? target->model : description.model_names[0]};
  return groups_.emplace_back(Group{
      description.model_id, description.model_names, labels, std::move(model),
      std::make_shared<Router>(metrics_.ForPool(labels.pool, labels.model), options_.engine_wait)});
}

void Fleet::OnOpen(Member& member, const cluster::Description& description,
                   std::shared_ptr<const ModelCardCache::Model> model,
                   std::shared_ptr<cluster::Session> session) {
  const auto record = [this, session](PlacementRecord placement) {
    cluster::Commands commands;
    commands.placements.push_back(std::move(placement));
    session->Send(commands);
    placements_.Add(std::move(commands.placements[0]));
  };
  session->Send(tenants_);
  const std::lock_guard lock(mutex_);
  if (member.group != nullptr) --member.group->members;
  member.group = &GroupFor(member, description, std::move(model));
  ++member.group->members;
  member.group->router->Attach(member.number,
                               {session.get(), session, member.name, member.target.url, record});
  member.session = std::move(session);
}

void Fleet::OnUpdate(Member& member, cluster::Update& update) {
  if (update.reports.empty() && !update.activity) return;
  std::unique_lock lock(mutex_);
  Group& group = *member.group;
  const bool had_engines = group.ready_engines > 0;
  for (AgentReport& report : update.reports) {
    if (report.engine) {
      EngineLoad& load = member.engines[report.engine->index];
      group.ready_engines += int{report.engine->load.ready} - int{load.ready};
      load = report.engine->load;
    }
    group.router->OnReport(member.number, std::move(report));
  }
  if (update.activity) member.activity = *update.activity;
  lock.unlock();
  if (!had_engines && group.ready_engines > 0) ReleaseWaiters();
}

void Fleet::OnEnd(Member& member) {
  const std::lock_guard lock(mutex_);
  for (const auto& [index, load] : std::exchange(member.engines, {})) {
    member.group->ready_engines -= int{load.ready};
  }
  member.group->router->Detach(member.number);
  member.session.reset();
}

void Fleet::ReleaseWaiters() {
  std::unique_lock lock(mutex_);
  const std::vector<ModelListing> listings = Listings();
  const bool knows_all = KnowsAllNames();
  const auto may_go_on = [&](const std::string& name) {
    if (shut_ || !ReadyGroups(name).empty()) return true;
    // It came before any model was known, and is now to be given the default or an error.
    if (name.empty()) return knows_all || !listings.empty();
    return knows_all && std::ranges::count(listings, name, &ModelListing::name) == 0;
  };
  const std::vector<HeldRequestQueue::Outcome> outcomes =
      waiting_.Release(may_go_on, MonotonicNow());
  const Status shut = shut_ ? Unavailable("the server is shutting down") : OkStatus();
  lock.unlock();
  for (const auto& [done, status] : outcomes) done(shut.ok() ? status : shut);
}

const PoolTarget* Fleet::FindPool(const std::string& name) const {
  const auto pool = std::ranges::find(pools_, name, &PoolTarget::name);
  return pool == pools_.end() ? nullptr : &*pool;
}

const std::vector<std::string>& Fleet::NamesOf(const Group& group) const {
  const PoolTarget* const pool = FindPool(group.labels.pool);
  return pool != nullptr ? pool->model_names : group.names;
}

std::vector<const Fleet::Group*> Fleet::ReadyGroups(const std::string& name) const {
  std::vector<const Group*> ready;
  for (const Group& group : groups_) {
    if (group.ready_engines > 0 && std::ranges::count(NamesOf(group), name) > 0) {
      ready.push_back(&group);
    }
  }
  return ready;
}

std::vector<ModelListing> Fleet::Listings() const {
  std::vector<ModelListing> listings;
  for (const Group& group : groups_) {
    if (group.members == 0) continue;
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

bool Fleet::KnowsAllNames() const {
  return has_agent_list_ && std::ranges::all_of(members_, [](const auto& entry) {
           return entry.second.group != nullptr || !entry.second.target.pool.empty();
         });
}

bool Fleet::knows_all_names() const {
  const std::lock_guard lock(mutex_);
  return KnowsAllNames();
}

std::vector<ModelListing> Fleet::List() const {
  const std::lock_guard lock(mutex_);
  return Listings();
}

std::optional<ModelBinding> Fleet::Bind(const std::string& name,
                                        absl::FunctionRef<std::string()> conversation) {
  std::unique_lock lock(mutex_);
  std::vector<Group> groups;
  for (const Group* group : ReadyGroups(name)) groups.push_back(*group);
  if (groups.empty() || shut_) return std::nullopt;
  lock.unlock();
  const std::string key = groups.size() > 1 ? conversation() : "";
  const Group& chosen = *std::ranges::max_element(groups, {}, [&](const Group& group) {
    return Score(key, group.labels.pool, group.model_id, group.ready_engines);
  });
  return ModelBinding{chosen.model->served, chosen.router, chosen.labels};
}

void Fleet::Await(HeldRequest waiter) {
  std::unique_lock lock(mutex_);
  std::optional<absl::Duration> max_wait;
  for (const PoolTarget& pool : pools_) {
    if (std::ranges::count(pool.model_names, waiter.name) == 0) continue;
    max_wait = std::max(max_wait.value_or(pool.max_wait), pool.max_wait);
  }
  const Status added =
      waiting_.Add(waiter, max_wait.value_or(options_.engine_wait), MonotonicNow());
  lock.unlock();
  if (!added.ok()) waiter.done(added);
}

std::vector<PoolState> Fleet::Pools() const {
  const std::lock_guard lock(mutex_);
  std::map<std::string, PoolState> pools;
  for (const PoolTarget& pool : pools_) {
    pools[pool.name].held_requests = waiting_.CountFor(pool.model_names);
  }
  for (const auto& [url, member] : members_) {
    if (member.engines.empty()) continue;
    AgentState agent{member.name,
                     {},
                     member.activity.idle,
                     member.activity.cached_blocks,
                     member.activity.recent_hit_tokens};
    for (const auto& [index, load] : member.engines) agent.engines.push_back(load);
    pools[member.group->labels.pool].agents.push_back(std::move(agent));
  }
  std::vector<PoolState> states;
  for (auto& [name, pool] : pools) states.emplace_back(std::move(pool)).name = name;
  return states;
}

// A request's records are all with the controller that placed it, and each with its agent too.
void Fleet::FindPlacements(const std::string& request_id, const std::string& asker,
                           PlacementSearch::Done done) {
  if (auto own = placements_.Find(request_id); !own.empty()) return done(std::move(own));
  client_->Post([this, request_id, asker, done = std::move(done)] {
    std::vector<cluster::AgentEndpoint> agents;
    for (const auto& [url, member] : members_) {
      if (member.session) agents.push_back(member.connection->remote());
    }
    search_.Start(agents, request_id, asker, done);
  });
}

}  // namespace rekindle
