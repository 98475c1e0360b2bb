#include "tools/simulate/simulated_cluster.h"

#include <optional>

namespace rekindle {
namespace {

// An attempt is one placement of a request on an engine. The engine knows it by one number: the
// stream's id, with the attempt's own number in the high bits.
constexpr int kStreamIdBits = 48;

RequestId EngineIdOf(RouterCore::AttemptId attempt) {
  return attempt.stream | (static_cast<RequestId>(attempt.number - 1) << kStreamIdBits);
}

RouterCore::AttemptId AttemptOf(RequestId id) {
  return {id & ((RequestId{1} << kStreamIdBits) - 1), static_cast<int>(id >> kStreamIdBits) + 1};
}

}  // namespace

// A router destroys this to cancel the attempt, and also after the attempt has ended.
class SimulatedCluster::AttemptHandle final : public Generation {
 public:
  AttemptHandle(SimulatedCluster& cluster, SimulatedEngine& engine, RequestId id, Nanos arrival)
      : cluster_(cluster), engine_(engine), id_(id), arrival_(arrival) {}
  ~AttemptHandle() override {
    if (!cluster_.open_attempts_.contains(id_)) return;
    // The cancellation must not overtake the request.
    cluster_.context_.clock.At(arrival_, [&engine = engine_, id = id_] { engine.Cancel(id); });
  }

 private:
  SimulatedCluster& cluster_;
  SimulatedEngine& engine_;
  const RequestId id_;
  const Nanos arrival_;
};

class SimulatedCluster::Controller final : RouterCore::Driver {
 public:
  Controller(SimulatedCluster& cluster, std::unique_ptr<RoutingPolicy> policy)
      : cluster_(cluster),
        clock_(cluster.context_.clock),
        policy_(std::move(policy)),
        router_(*policy_, *this,
                {.block_tokens = cluster.context_.hardware.block_tokens,
                 .reports_precede_events = false}) {}

  RouterCore& router() { return router_; }
  RoutingPolicy& policy() { return *policy_; }

 private:
  std::unique_ptr<Generation> StartAttempt(RouterCore::AttemptId attempt,
                                           const Placement& placement, GenerateRequest request,
                                           std::span<const BlockKey> keys) override {
    const RequestId id = EngineIdOf(attempt);
    std::optional<Placement::Peer> peer = policy_->OnPlaced(id);
    if (!peer) peer = placement.peer;
    if (peer) request.peer = {SimulatedCache::UrlOf(peer->agent), peer->blocks};
    cluster_.clients_.OnPlaced(attempt.stream, placement);

    Node& node = cluster_.nodes_[placement.address.agent];
    ++node.attempts;
    cluster_.open_attempts_[id] = &node;
    const Nanos arrival = clock_.now() + ToNanos(cluster_.context_.hardware.request_overhead);
    clock_.At(arrival, [this, attempt, placement, request = std::move(request),
                        keys = std::vector(keys.begin(), keys.end())]() mutable {
      cluster_.Arrive(attempt, placement, std::move(request), std::move(keys));
    });
    return std::make_unique<AttemptHandle>(cluster_, node.engines[placement.address.engine], id,
                                           arrival);
  }

  void Deliver(StreamId id, GenerateEvent event) override { cluster_.clients_.OnEvent(id, event); }

  void ScheduleRetry(StreamId id, absl::Duration delay) override {
    clock_.After(ToNanos(delay), [this, id] { router_.Retry(id, clock_.time()); });
  }

  void OnPlacementOutcome(RouterCore::AttemptId attempt, const GenerateRequest& /*request*/,
                          const Placement& /*placement*/,
                          std::optional<double> actual_ttft_s) override {
    if (actual_ttft_s) policy_->OnFirstToken(EngineIdOf(attempt));
  }

  SimulatedCluster& cluster_;
  VirtualClock& clock_;
  const std::unique_ptr<RoutingPolicy> policy_;
  RouterCore router_;
};

SimulatedCluster::Node::Node(SimulationContext& context, SimulatedVolume& volume,
                             std::vector<SimulatedCache*>& peers)
    : cache(context, volume, peers, [this](std::span<const BlockKey> keys) {
        for (SimulatedEngine& engine : engines) engine.StoreAgain(keys);
      }) {}

SimulatedCluster::SimulatedCluster(SimulationContext& context, Clients& clients)
    : context_(context), clients_(clients) {}

SimulatedCluster::~SimulatedCluster() = default;

Status SimulatedCluster::Start() {
  while (std::ssize(controllers_) < context_.deployment.controllers) {
    ASSIGN_OR_RETURN(std::unique_ptr<RoutingPolicy> policy, NewRoutingPolicy(context_, volume_));
    controllers_.push_back(std::make_unique<Controller>(*this, std::move(policy)));
  }
  while (std::ssize(nodes_) < context_.deployment.nodes) AddNode();
  return OkStatus();
}

void SimulatedCluster::AddNode() {
  const int agent = static_cast<int>(nodes_.size());
  Node& node = nodes_.emplace_back(context_, volume_, caches_);
  while (std::ssize(node.engines) < context_.hardware.gpus_per_node) {
    node.engines.emplace_back(context_, node.cache, static_cast<Listener&>(*this));
  }
  for (const auto& controller : controllers_) controller->router().Attach(agent, "");
  Report(agent, 0);
}

void SimulatedCluster::Disturb() {
  if (context_.Has(Disturbance::kSlowStorage)) nodes_[0].cache.SlowStorage(10);
  if (context_.Has(Disturbance::kReplaceNode)) {
    AddNode();  // Its first report comes at once, so some engine is always ready.
    nodes_[0].is_draining = true;
  }
  if (!context_.Has(Disturbance::kSlowGpus)) return;
  int gpu = 0;
  for (Node& node : nodes_) {
    for (SimulatedEngine& engine : node.engines) engine.SlowDown(1 + gpu++ % 2);
  }
}

void SimulatedCluster::Submit(StreamId id, GenerateRequest request) {
  std::vector<BlockKey> keys;
  ExtendBlockKeys(request.tenant, request.salt, request.prompt, keys,
                  context_.hardware.block_tokens);
  ControllerOf(id).router().Submit(id, std::move(request), std::move(keys), context_.clock.time());
}

void SimulatedCluster::Arrive(RouterCore::AttemptId attempt, const Placement& placement,
                              GenerateRequest request, std::vector<BlockKey> keys) {
  RouterCore& router = ControllerOf(attempt.stream).router();
  Node& node = nodes_[placement.address.agent];
  node.arrived.emplace_back(&router, placement);
  if (attempt.number == 1 && context_.Happens(context_.faults.cancel)) {
    // Most cancellations come early, while the request is being looked up, queued or loaded.
    const double when = context_.Random();
    context_.clock.After(SecondsToNanos(4 * when * when * when), [this, &router, attempt] {
      router.Cancel(attempt.stream, context_.clock.time());
    });
  }
  node.engines[placement.address.engine].Add(EngineIdOf(attempt), std::move(request),
                                             std::move(keys));
}

void SimulatedCluster::OnEvent(RequestId id, GenerateEvent event) {
  const RouterCore::AttemptId attempt = AttemptOf(id);
  Controller& controller = ControllerOf(attempt.stream);
  if (std::holds_alternative<Finished>(event) || std::holds_alternative<Failed>(event)) {
    --open_attempts_.extract(id).mapped()->attempts;
    controller.policy().OnEnd(id);
  }
  controller.router().OnEvent(attempt, std::move(event), context_.clock.time());
}

// Sends the node's reports, which take `delay` to arrive, and schedules the next ones.
void SimulatedCluster::Report(int agent, Nanos delay) {
  Node& node = nodes_[agent];
  std::vector<AgentReport> reports;
  reports.reserve(node.engines.size() + 1);
  reports.push_back(node.cache.TakeReport());
  for (int i = 0; i < std::ssize(node.engines); ++i) {
    reports.push_back(node.engines[i].TakeReport(i));
    if (node.is_draining) reports.back().engine->load.ready = false;
  }
  VirtualClock& clock = context_.clock;
  clock.After(delay, [this, &node, agent, reports = std::move(reports), drains = node.is_draining,
                      arrived = std::exchange(node.arrived, {})] {
    if (node.has_left) return;
    node.has_left = drains && node.attempts == 0;
    const absl::Time now = context_.clock.time();
    for (const auto& controller : controllers_) {
      for (const AgentReport& report : reports) controller->router().OnReport(agent, report, now);
      if (node.has_left) controller->router().Detach(agent, now);
    }
    for (const auto& [router, placement] : arrived) router->Unreserve(placement);
  });
  clock.After(ToNanos(context_.hardware.report_interval),
              [this, agent] { Report(agent, ToNanos(context_.hardware.report_delay)); });
}

}  // namespace rekindle
