#include "controller/routing/router.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "core/base/clock.h"

namespace rekindle {
namespace {

// A request that itself kills engines must not go through them all.
constexpr size_t kMaxFailuresInARow = 4;
// Nor must one that gets a few tokens from each before it kills it.
constexpr int kMaxEnginesLost = 4;
// The placer prefers engines with room, so more tries would only add to an overload.
constexpr size_t kMaxFullQueues = 2;
constexpr absl::Duration kRetryInterval = absl::Milliseconds(250);

Status NoEngine() { return Unavailable("no engine is in service"); }

// Why a stream would have ended, had its engine lived to say so.
std::optional<FinishReason> ReasonToEnd(const GenerateRequest& request) {
  if (request.generated.empty()) return std::nullopt;
  const SamplingParams& sampling = request.sampling;
  if (std::ranges::count(sampling.stop_tokens, request.generated.back()) > 0) {
    return FinishReason::kStop;
  }
  if (std::ssize(request.generated) >= sampling.max_tokens) return FinishReason::kLength;
  return std::nullopt;
}

}  // namespace

// The prompt counts as the first engine found it: a later one's hits may be what that computed.
Usage Router::Stream::Total(const Usage& present) const {
  Usage total = earlier.value_or(present);
  if (earlier) total.AddSpending(present);
  total.output_tokens = present.output_tokens;
  return total;
}

// Passes counts to the agent that has the stream now.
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
    router_.loop_->Post([&router = router_, id = id_] { router.Cancel(id); });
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
    : resume_wait_(resume_wait), series_(std::move(metrics)) {}

void Router::Attach(int agent, AgentLink link) {
  loop_->Post(
      [this, agent, link = std::move(link)]() mutable { agents_[agent] = std::move(link); });
}

void Router::OnReport(int agent, AgentReport report) {
  loop_->Post([this, agent, report = std::move(report)] {
    placer_.Apply(agent, report, MonotonicNow());
    if (!report.engine) return;
    const EngineLoad& load = report.engine->load;
    const EngineState state{load.ready, load.evacuate, load.blocks};
    if (std::exchange(engines_[{agent, report.engine->index}], state) == state) return;
    CountReadyEngines();
    MoveEvacuees();
  });
}

void Router::Detach(int agent) {
  loop_->Post([this, agent] {
    placer_.Forget(agent);
    std::erase_if(engines_, [&](const auto& entry) { return entry.first.agent == agent; });
    CountReadyEngines();
    const Failed lost{Unavailable("agent {} was lost", agents_[agent].name)};
    for (const StreamId id : StreamsWhere([&](const Stream& stream) {
           return stream.attempt && stream.attempt->placement.address.agent == agent;
         })) {
      On(streams_.at(id), lost);
    }
    agents_.erase(agent);
  });
}

void Router::Shut() {
  loop_->Post([this] {
    shut_ = true;
    for (const StreamId id : StreamsWhere([](const Stream&) { return true; }))
      Continue(streams_.at(id));
  });
}

void Router::Stop() {
  Shut();
  loop_->Post([this] {
    for (const auto& [agent, link] : std::exchange(agents_, {})) placer_.Forget(agent);
    CountReadyEngines();
  });
  loop_->Stop();
}

Status Router::Readiness() const { return ready_engines_ > 0 ? OkStatus() : NoEngine(); }

// By the difference, since in mid-rollout two routers can share the gauge.
void Router::CountReadyEngines() {
  const int ready = placer_.ready_engines();
  series_.ready_engines.Increment(ready - ready_engines_.exchange(ready));
}

std::unique_ptr<Generation> Router::Generate(GenerateRequest request, EventSink sink) {
  Stream stream;
  const StreamId id = stream.id = ++last_id_;
  ExtendBlockKeys(request.tenant, request.salt, request.prompt, stream.keys);
  stream.request = std::move(request);
  stream.sink = std::move(sink);
  stream.counter = std::make_shared<StreamCounter>();
  loop_->Post([this, id, stream = std::move(stream)]() mutable {
    Continue(streams_.emplace(id, std::move(stream)).first->second);
  });
  return std::make_unique<Handle>(*this, id);
}

std::optional<Placement> Router::Place(Stream& stream, std::span<const EngineAddress> avoid) {
  const GenerateRequest& request = stream.request;
  const int generated = static_cast<int>(request.generated.size());
  if (generated > 0) {
    std::vector<Token> tokens = request.prompt;
    tokens.insert(tokens.end(), request.generated.begin(), request.generated.end());
    ExtendBlockKeys(request.tenant, request.salt, tokens, stream.keys);
  }
  RequestDemand demand;
  demand.tokens = static_cast<int>(request.prompt.size()) + generated;
  demand.max_output_tokens = request.sampling.max_tokens - generated;
  return placer_.Place(stream.keys, demand, MonotonicNow(), avoid);
}

void Router::Launch(Stream& stream, Placement placement) {
  GenerateRequest request = stream.request;
  request.engine = placement.address.engine;
  if (placement.peer) {
    const auto peer = agents_.find(placement.peer->agent);
    if (peer != agents_.end() && !peer->second.url.empty()) {
      request.peer = {peer->second.url, placement.peer->blocks};
    }
  }
  request.was_accepted |= stream.accepted;
  stream.earlier = stream.latest;
  Generator& agent = *agents_.at(placement.address.agent).generator;
  const int attempt = ++stream.attempts;
  stream.attempt = {std::move(placement), nullptr, MonotonicNow()};
  stream.attempt->generation = agent.Generate(
      std::move(request), [this, loop = loop_, id = stream.id, attempt](GenerateEvent event) {
        loop->Post([this, id, attempt, event = std::move(event)]() mutable {
          OnEvent(id, attempt, std::move(event));
        });
      });
}

// The engine's last event still comes, and brings the usage.
void Router::Cancel(StreamId id) {
  const auto found = streams_.find(id);
  if (found == streams_.end()) return;
  Stream& stream = found->second;
  stream.cancelled = true;
  stream.attempt ? stream.attempt->generation.reset() : Continue(stream);
}

void Router::OnEvent(StreamId id, int attempt, GenerateEvent event) {
  const auto found = streams_.find(id);
  if (found == streams_.end()) return;
  Stream& stream = found->second;
  if (!stream.attempt || attempt != stream.attempts) return;
  // An engine reports before it answers, so by the first event its load includes this request.
  if (!std::exchange(stream.attempt->settled, true)) placer_.Unreserve(stream.attempt->placement);
  std::visit([&](auto& what) { On(stream, std::move(what)); }, event);
}

void Router::On(Stream& stream, const Accepted& /*accepted*/) {
  stream.give_up = absl::InfiniteFuture();
  const EngineAddress address = stream.attempt->placement.address;
  stream.counter->MoveTo(agents_.at(address.agent).generator->token_counter());
  if (std::exchange(stream.accepted, true)) return series_.failovers.Increment();
  stream.sink(Accepted{EngineName(address), stream.counter});
}

void Router::On(Stream& stream, SampledToken token) {
  if (!stream.attempt->recorded) {
    Record(stream, absl::ToDoubleSeconds(MonotonicNow() - stream.attempt->start));
  }
  stream.latest = token.usage = stream.Total(token.usage);
  stream.failed_on.clear();
  stream.request.generated.push_back(token.token);
  stream.sink(std::move(token));
}

void Router::On(Stream& stream, Finished finished) {
  finished.usage = stream.Total(finished.usage);
  finished.engine = EngineName(stream.attempt->placement.address);
  End(stream, finished);
}

void Router::On(Stream& stream, const Failed& failed) {
  const Status& error = failed.status;
  if (!absl::IsUnavailable(error) && !absl::IsResourceExhausted(error)) return End(stream, failed);
  stream.failure = error;
  // A full queue does a stream no harm that waiting will not mend.
  if (!stream.accepted || absl::IsUnavailable(error)) {
    stream.failed_on.push_back(stream.attempt->placement.address);
  }
  if (stream.accepted && absl::IsUnavailable(error)) ++stream.engines_lost;
  EndAttempt(stream);
  Continue(stream);
}

void Router::Continue(Stream& stream) {
  if (shut_) return End(stream, Failed{Unavailable("the server is shutting down")});
  const auto reason = stream.cancelled ? FinishReason::kCancelled : ReasonToEnd(stream.request);
  if (reason) {
    if (!stream.accepted) stream.sink(Accepted{});
    return End(stream, Finished{*reason, stream.latest.value_or(Usage())});
  }
  const bool was_full = absl::IsResourceExhausted(stream.failure);
  const Status failure = stream.failure.ok() ? NoEngine() : stream.failure;
  if (stream.engines_lost >= kMaxEnginesLost ||
      stream.failed_on.size() >=
          (was_full && !stream.accepted ? kMaxFullQueues : kMaxFailuresInARow)) {
    return End(stream, Failed{failure});
  }
  if (!was_full || !stream.accepted) {
    if (auto placement = Place(stream, stream.failed_on))
      return Launch(stream, *std::move(placement));
  }
  const absl::Time now = MonotonicNow();
  stream.give_up = std::min(stream.give_up, now + resume_wait_);
  if (!stream.accepted || now >= stream.give_up) return End(stream, Failed{failure});
  loop_->PostAfter(kRetryInterval, [this, id = stream.id] {
    const auto found = streams_.find(id);
    if (found == streams_.end()) return;
    // The engine that failed it may be the one that has come back.
    auto placement = Place(found->second, {});
    placement ? Launch(found->second, *std::move(placement)) : Continue(found->second);
  });
}

void Router::MoveEvacuees() {
  if (std::ranges::none_of(engines_, [](auto& entry) { return entry.second.evacuating; })) return;
  for (const StreamId id : StreamsWhere([&](const Stream& stream) {
         return stream.attempt && engines_.at(stream.attempt->placement.address).evacuating;
       })) {
    TryToMove(streams_.at(id));
  }
}

// A stream stays where it is unless another engine can take it as far.
void Router::TryToMove(Stream& stream) {
  const GenerateRequest& request = stream.request;
  if (stream.cancelled || ReasonToEnd(request)) {
    EndAttempt(stream);
    return Continue(stream);
  }
  if (stream.failed_on.size() + 1 >= kMaxFailuresInARow) return;
  const EngineAddress from = stream.attempt->placement.address;
  const int64_t most_tokens = std::ssize(request.prompt) + request.sampling.max_tokens;
  std::vector<EngineAddress> avoid = {from};
  for (const auto& [address, engine] : engines_) {
    // Pools of equal GPUs differ by a few blocks.
    const bool is_smaller = engine.blocks < 0.9 * engines_.at(from).blocks;
    if (is_smaller && int64_t{engine.blocks} * kBlockTokens < most_tokens) avoid.push_back(address);
  }
  std::optional<Placement> placement = Place(stream, avoid);
  if (!placement) return;
  stream.failed_on.push_back(from);
  EndAttempt(stream);
  Launch(stream, *std::move(placement));
}

void Router::Record(Stream& stream, std::optional<double> actual_ttft_s) {
  stream.attempt->recorded = true;
  const Placement& placement = stream.attempt->placement;
  if (actual_ttft_s && placement.predicted_ttft_s > 0) {
    series_.ttft_ratio.Observe(*actual_ttft_s / placement.predicted_ttft_s);
  }
  const AgentLink& agent = agents_.at(placement.address.agent);
  if (!agent.record) return;
  PlacementRecord record{stream.request.id,
                         stream.request.tenant,
                         stream.attempts,
                         static_cast<int>(stream.request.generated.size()),
                         {},
                         placement.predicted_ttft_s,
                         actual_ttft_s};
  for (const ScoredEngine& offer : placement.scored_engines) {
    record.candidates.push_back({EngineName(offer.address), offer.cost, offer.held_blocks});
  }
  agent.record(std::move(record));
}

void Router::EndAttempt(Stream& stream) {
  if (!stream.attempt) return;
  if (!stream.attempt->settled) placer_.Unreserve(stream.attempt->placement);
  if (!stream.attempt->recorded) Record(stream, std::nullopt);
  stream.attempt.reset();
}

void Router::End(Stream& stream, GenerateEvent last) {
  EndAttempt(stream);
  const auto node = streams_.extract(stream.id);
  node.mapped().sink(std::move(last));
}

std::string Router::EngineName(EngineAddress address) const {
  const auto agent = agents_.find(address.agent);
  const std::string name = agent == agents_.end() ? "(gone)" : agent->second.name;
  return fmt::format("{}{}engine-{}", name, name.empty() ? "" : "/", address.engine);
}

// Oldest first.
std::vector<Router::StreamId> Router::StreamsWhere(
    const std::function<bool(const Stream&)>& test) const {
  std::vector<StreamId> ids;
  for (const auto& [id, stream] : streams_) {
    if (test(stream)) ids.push_back(id);
  }
  std::ranges::sort(ids);
  return ids;
}

}  // namespace rekindle
