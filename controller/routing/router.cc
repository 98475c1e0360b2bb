#include "controller/routing/router.h"

#include <mutex>
#include <utility>
#include <vector>

#include "core/base/clock.h"

namespace rekindle {

// Passes token counts to the agent that has the stream now. Thread-safe.
class Router::StreamCounter final : public TokenCounter {
 public:
  void MoveTo(std::shared_ptr<TokenCounter> agent) {
    const std::lock_guard lock(mutex_);
    agent_ = std::move(agent);
  }

  void CountPrompt(const std::string& tenant, const Usage& usage) override {
    if (const auto counter = agent()) counter->CountPrompt(tenant, usage);
  }
  void CountOutput(const std::string& tenant, int64_t tokens) override {
    if (const auto counter = agent()) counter->CountOutput(tenant, tokens);
  }
  void Flush() override {
    if (const auto counter = agent()) counter->Flush();
  }

 private:
  std::shared_ptr<TokenCounter> agent() {
    const std::lock_guard lock(mutex_);
    return agent_;
  }

  std::mutex mutex_;
  std::shared_ptr<TokenCounter> agent_;
};

class Router::Handle final : public Generation {
 public:
  Handle(Router& router, StreamId id) : router_(router), id_(id) {}
  ~Handle() override {
    router_.loop_->Post([&core = router_.core_, id = id_] { core.Cancel(id, MonotonicNow()); });
  }

 private:
  Router& router_;
  const StreamId id_;
};

Router::Series::Series(Metrics labelled)
    : metrics(std::move(labelled)),
      ready_engines(metrics.Gauge("rekindle_ready_engines", "Engines that take requests.")),
      failovers(
          metrics.Counter("rekindle_failovers_total", "Streams that moved to another engine.")),
      ttft_ratio(metrics.Histogram("rekindle_ttft_prediction_ratio",
                                   "A placement's actual time to first token over its predicted.",
                                   {0.25, 0.5, 0.7, 0.85, 0.95, 1.05, 1.15, 1.5, 2, 4, 10})) {}

Router::Router(Metrics metrics, absl::Duration resume_wait)
    : series_(std::move(metrics)), core_(policy_, *this, {.resume_wait = resume_wait}) {}

void Router::Attach(int agent, AgentLink link) {
  loop_->Post([this, agent, link = std::move(link)]() mutable {
    core_.Attach(agent, link.name);
    agents_[agent] = std::move(link);
  });
}

void Router::OnReport(int agent, AgentReport report) {
  loop_->Post([this, agent, report = std::move(report)] {
    core_.OnReport(agent, report, MonotonicNow());
    CountReadyEngines();
  });
}

void Router::Detach(int agent) {
  loop_->Post([this, agent] { DetachNow(agent); });
}

void Router::DetachNow(int agent) {
  core_.Detach(agent, MonotonicNow());
  agents_.erase(agent);
  CountReadyEngines();
}

void Router::ShutDown() {
  loop_->Post([this] { core_.ShutDown(); });
}

void Router::Stop() {
  ShutDown();
  loop_->Post([this] {
    while (!agents_.empty()) DetachNow(agents_.begin()->first);
  });
  loop_->Stop();
}

Status Router::Readiness() const { return ready_engines_ > 0 ? OkStatus() : NoEngineError(); }

// The gauge is changed by the difference instead of being set, because during a rollout two routers
// can share it.
void Router::CountReadyEngines() {
  const int ready = core_.ready_engines();
  if (ready == ready_engines_) return;
  series_.ready_engines.Increment(ready - ready_engines_.exchange(ready));
}

std::unique_ptr<Generation> Router::Generate(GenerateRequest request, EventSink sink) {
  const StreamId id = ++last_id_;
  // Hashing a long prompt takes a while, so the caller's thread does it.
  std::vector<BlockKey> keys;
  ExtendBlockKeys(request.tenant, request.salt, request.prompt, keys);
  loop_->Post([this, id, request = std::move(request), keys = std::move(keys),
               sink = std::move(sink)]() mutable {
    clients_[id].sink = std::move(sink);
    core_.Submit(id, std::move(request), std::move(keys), MonotonicNow());
  });
  return std::make_unique<Handle>(*this, id);
}

std::unique_ptr<Generation> Router::StartAttempt(AttemptId id, const Placement& placement,
                                                 GenerateRequest request,
                                                 std::span<const BlockKey> /*keys*/) {
  if (placement.peer) {
    const auto peer = agents_.find(placement.peer->agent);
    if (peer != agents_.end() && !peer->second.url.empty()) {
      request.peer = {peer->second.url, placement.peer->blocks};
    }
  }
  Generator& agent = *agents_.at(placement.address.agent).generator;
  return agent.Generate(std::move(request), [this, loop = loop_, id](GenerateEvent event) {
    loop->Post([this, id, event = std::move(event)]() mutable {
      core_.OnEvent(id, std::move(event), MonotonicNow());
    });
  });
}

void Router::Deliver(StreamId id, GenerateEvent event) {
  Client& client = clients_.at(id);
  if (auto* accepted = std::get_if<Accepted>(&event)) accepted->counter = client.counter;
  const bool is_last =
      std::holds_alternative<Finished>(event) || std::holds_alternative<Failed>(event);
  client.sink(std::move(event));
  if (is_last) clients_.erase(id);
}

void Router::ScheduleRetry(StreamId id, absl::Duration delay) {
  loop_->PostAfter(delay, [this, id] { core_.Retry(id, MonotonicNow()); });
}

void Router::OnAccepted(StreamId id, int agent, bool is_failover) {
  std::shared_ptr<StreamCounter>& counter = clients_.at(id).counter;
  if (counter == nullptr) counter = std::make_shared<StreamCounter>();
  counter->MoveTo(agents_.at(agent).generator->token_counter());
  if (is_failover) series_.failovers.Increment();
}

void Router::OnPlacementOutcome(AttemptId id, const GenerateRequest& request,
                                const Placement& placement, std::optional<double> actual_ttft_s) {
  if (actual_ttft_s && placement.predicted_ttft_s > 0) {
    series_.ttft_ratio.Observe(*actual_ttft_s / placement.predicted_ttft_s);
  }
  const AgentLink& agent = agents_.at(placement.address.agent);
  if (!agent.record) return;
  PlacementRecord record{.stream_id = request.id,
                         .tenant = request.tenant,
                         .attempt = id.number,
                         .resumed_tokens = static_cast<int>(request.generated.size()),
                         .candidates = {},
                         .predicted_ttft_s = placement.predicted_ttft_s,
                         .actual_ttft_s = actual_ttft_s};
  for (const ScoredEngine& engine : placement.scored_engines) {
    record.candidates.push_back(
        {core_.EngineName(engine.address), engine.cost, engine.held_blocks});
  }
  agent.record(std::move(record));
}

}  // namespace rekindle
