#include "controller/routing/router_core.h"

#include <algorithm>
#include <utility>

namespace rekindle {
namespace {

// A request may be what crashes its engines, and must not reach them all. So a stream gives up
// after this many engines have failed it with no token in between.
constexpr size_t kMaxFailuresInARow = 4;
// A stream also gives up after losing this many engines in all, even if each gave it some tokens.
constexpr int kMaxEnginesLost = 4;
// A new request gives up after this many full queues. The placer prefers engines with room, so more
// tries would only add to an overload.
constexpr size_t kMaxFullQueues = 2;
constexpr absl::Duration kRetryInterval = absl::Milliseconds(250);

// Returns the reason why the stream is complete, if it is. Its engine may have been lost between
// the last token and the Finished event.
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

// The prompt's cache hits are counted as the first engine found them, because a later engine's hits
// may be blocks that the first one computed.
Usage RouterCore::Stream::Total(const Usage& present) const {
  Usage total = earlier_usage.value_or(present);
  if (earlier_usage) total.AddSpending(present);
  total.output_tokens = present.output_tokens;
  return total;
}

RouterCore::RouterCore(PlacementPolicy& policy, Driver& driver, const Options& options)
    : options_(options), driver_(driver), placer_(policy) {}

void RouterCore::Attach(int agent, std::string name) { agent_names_[agent] = std::move(name); }

void RouterCore::OnReport(int agent, const AgentReport& report, absl::Time now) {
  now_ = now;
  placer_.Apply(agent, report, now);
  if (!report.engine) return;
  const EngineLoad& load = report.engine->load;
  const EngineState state{load.ready, load.evacuate, load.blocks};
  if (std::exchange(engines_[{agent, report.engine->index}], state) == state) return;
  MoveStreamsOffEvacuatingEngines();
}

void RouterCore::Detach(int agent, absl::Time now) {
  now_ = now;
  placer_.Forget(agent);
  std::erase_if(engines_, [&](const auto& entry) { return entry.first.agent == agent; });
  const Failed lost{Unavailable("agent {} was lost", agent_names_[agent])};
  for (const StreamId id : StreamsWhere([&](const Stream& stream) {
         return stream.attempt && stream.attempt->placement.address.agent == agent;
       })) {
    On(streams_.at(id), lost);
  }
  agent_names_.erase(agent);
}

void RouterCore::Submit(StreamId id, GenerateRequest request, std::vector<BlockKey> keys,
                        absl::Time now) {
  now_ = now;
  Stream& stream = streams_[id];
  stream.id = id;
  stream.request = std::move(request);
  stream.keys = std::move(keys);
  Continue(stream);
}

void RouterCore::OnEvent(AttemptId id, GenerateEvent event, absl::Time now) {
  now_ = now;
  Stream* const stream = Find(id.stream);
  if (stream == nullptr || !stream->attempt || id.number != stream->attempts) return;
  EndReservation(*stream->attempt);
  std::visit([&](auto& what) { On(*stream, std::move(what)); }, event);
}

// A stream that is on an engine ends only with that engine's last event, which brings the usage.
void RouterCore::Cancel(StreamId id, absl::Time now) {
  now_ = now;
  Stream* const stream = Find(id);
  if (stream == nullptr) return;
  stream->cancelled = true;
  stream->attempt ? stream->attempt->generation.reset() : Continue(*stream);
}

void RouterCore::Retry(StreamId id, absl::Time now) {
  now_ = now;
  Stream* const stream = Find(id);
  if (stream == nullptr) return;
  // No engine is avoided, since the one that failed the stream may be the one that has come back.
  std::optional<Placement> placement = Place(*stream, {});
  placement ? Launch(*stream, *std::move(placement)) : Continue(*stream);
}

void RouterCore::ShutDown() {
  shut_down_ = true;
  for (const StreamId id : StreamsWhere([](const Stream&) { return true; })) {
    Continue(streams_.at(id));
  }
}

std::string RouterCore::EngineName(EngineAddress address) const {
  const auto agent = agent_names_.find(address.agent);
  const std::string name = agent == agent_names_.end() ? "(gone)" : agent->second;
  return fmt::format("{}{}engine-{}", name, name.empty() ? "" : "/", address.engine);
}

RouterCore::Stream* RouterCore::Find(StreamId id) {
  const auto found = streams_.find(id);
  return found == streams_.end() ? nullptr : &found->second;
}

std::vector<RouterCore::StreamId> RouterCore::StreamsWhere(
    absl::FunctionRef<bool(const Stream&)> test) const {
  std::vector<StreamId> ids;
  for (const auto& [id, stream] : streams_) {
    if (test(stream)) ids.push_back(id);
  }
  std::ranges::sort(ids);
  return ids;
}

void RouterCore::Continue(Stream& stream) {
  if (shut_down_) return End(stream, Failed{Unavailable("the server is shutting down")});
  const auto reason = stream.cancelled ? FinishReason::kCancelled : ReasonToEnd(stream.request);
  if (reason) {
    if (!stream.accepted) driver_.Deliver(stream.id, Accepted{});
    return End(stream, Finished{*reason, stream.latest_usage.value_or(Usage())});
  }
  const bool was_full = absl::IsResourceExhausted(stream.last_failure);
  const Status failure = stream.last_failure.ok() ? NoEngineError() : stream.last_failure;
  if (stream.engines_lost >= kMaxEnginesLost ||
      stream.failed_on.size() >=
          (was_full && !stream.accepted ? kMaxFullQueues : kMaxFailuresInARow)) {
    return End(stream, Failed{failure});
  }
  // A resumed stream that has met a full queue pauses before it tries again.
  if (!was_full || !stream.accepted) {
    if (auto placement = Place(stream, stream.failed_on)) {
      return Launch(stream, *std::move(placement));
    }
  }
  stream.give_up_at = std::min(stream.give_up_at, now_ + options_.resume_wait);
  if (!stream.accepted || now_ >= stream.give_up_at) return End(stream, Failed{failure});
  driver_.ScheduleRetry(stream.id, kRetryInterval);
}

std::optional<Placement> RouterCore::Place(Stream& stream, std::span<const EngineAddress> avoid) {
  const GenerateRequest& request = stream.request;
  const int generated = static_cast<int>(request.generated.size());
  if (generated > 0) {
    std::vector<Token> tokens = request.prompt;
    tokens.insert(tokens.end(), request.generated.begin(), request.generated.end());
    ExtendBlockKeys(request.tenant, request.salt, tokens, stream.keys, options_.block_tokens);
  }
  RequestDemand demand;
  demand.tokens = static_cast<int>(request.prompt.size()) + generated;
  demand.max_output_tokens = request.sampling.max_tokens - generated;
  return placer_.Place(stream.keys, demand, now_, avoid);
}

void RouterCore::Launch(Stream& stream, Placement placement) {
  GenerateRequest request = stream.request;
  request.engine = placement.address.engine;
  request.was_accepted |= stream.accepted;
  stream.earlier_usage = stream.latest_usage;
  stream.attempt = Attempt{std::move(placement), nullptr, now_, options_.reports_precede_events};
  stream.attempt->generation = driver_.StartAttempt(
      {stream.id, ++stream.attempts}, stream.attempt->placement, std::move(request), stream.keys);
}

void RouterCore::On(Stream& stream, const Accepted& /*accepted*/) {
  stream.give_up_at = absl::InfiniteFuture();
  const EngineAddress address = stream.attempt->placement.address;
  const bool is_failover = std::exchange(stream.accepted, true);
  driver_.OnAccepted(stream.id, address.agent, is_failover);
  if (!is_failover) driver_.Deliver(stream.id, Accepted{EngineName(address)});
}

void RouterCore::On(Stream& stream, SampledToken token) {
  if (!stream.attempt->has_outcome) {
    ReportOutcome(stream, absl::ToDoubleSeconds(now_ - stream.attempt->start));
  }
  stream.latest_usage = token.usage = stream.Total(token.usage);
  stream.failed_on.clear();
  stream.request.generated.push_back(token.token);
  driver_.Deliver(stream.id, std::move(token));
}

void RouterCore::On(Stream& stream, Finished finished) {
  finished.usage = stream.Total(finished.usage);
  finished.engine = EngineName(stream.attempt->placement.address);
  End(stream, finished);
}

void RouterCore::On(Stream& stream, const Failed& failed) {
  const Status& error = failed.status;
  if (!absl::IsUnavailable(error) && !absl::IsResourceExhausted(error)) return End(stream, failed);
  stream.last_failure = error;
  // A resumed stream can wait out a full queue, so that does not count as a failure.
  if (!stream.accepted || absl::IsUnavailable(error)) {
    stream.failed_on.push_back(stream.attempt->placement.address);
  }
  if (stream.accepted && absl::IsUnavailable(error)) ++stream.engines_lost;
  EndAttempt(stream);
  Continue(stream);
}

void RouterCore::MoveStreamsOffEvacuatingEngines() {
  if (std::ranges::none_of(engines_, [](auto& entry) { return entry.second.evacuating; })) return;
  for (const StreamId id : StreamsWhere([&](const Stream& stream) {
         return stream.attempt && engines_.at(stream.attempt->placement.address).evacuating;
       })) {
    TryToMove(streams_.at(id));
  }
}

// Moves a stream off an engine that is being evacuated, if another engine can take it. An engine
// with a smaller KV pool qualifies only if the stream would fit there at its greatest length.
void RouterCore::TryToMove(Stream& stream) {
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
    // The KV pools of equal GPUs differ by a few blocks, which does not count as smaller.
    const bool is_smaller = engine.blocks < 0.9 * engines_.at(from).blocks;
    if (is_smaller && int64_t{engine.blocks} * options_.block_tokens < most_tokens)
      avoid.push_back(address);
  }
  std::optional<Placement> placement = Place(stream, avoid);
  if (!placement) return;
  stream.failed_on.push_back(from);
  EndAttempt(stream);
  Launch(stream, *std::move(placement));
}

void RouterCore::EndReservation(Attempt& attempt) {
  if (std::exchange(attempt.is_reserved, false)) placer_.Unreserve(attempt.placement);
}

void RouterCore::ReportOutcome(Stream& stream, std::optional<double> actual_ttft_s) {
  stream.attempt->has_outcome = true;
  driver_.OnPlacementOutcome({stream.id, stream.attempts}, stream.request,
                             stream.attempt->placement, actual_ttft_s);
}

void RouterCore::EndAttempt(Stream& stream) {
  if (!stream.attempt) return;
  EndReservation(*stream.attempt);
  if (!stream.attempt->has_outcome) ReportOutcome(stream, std::nullopt);
  stream.attempt.reset();
}

void RouterCore::End(Stream& stream, GenerateEvent last) {
  EndAttempt(stream);
  const auto node = streams_.extract(stream.id);
  driver_.Deliver(node.key(), std::move(last));
}

}  // namespace rekindle
