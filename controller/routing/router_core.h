#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "controller/placement/placer.h"
#include "core/generator.h"
#include "core/report.h"

namespace rekindle {

inline Status NoEngineError() { return Unavailable("no engine is in service"); }

// Makes the routing decisions for one model. It places each request on an engine, and resumes a
// stream on another engine if its own fails or is being evacuated. A stream's stay on one engine is
// called an attempt.
//
// The class has no thread, clock or source of randomness, so the same calls always have the same
// effects. Router drives it in a server, and the simulator drives it in simulated time.
// Not thread-safe.
class RouterCore {
 public:
  using StreamId = uint64_t;

  struct AttemptId {
    StreamId stream = 0;
    int number = 0;  // A stream's first attempt has number 1.
  };

  // Carries out the core's decisions. No method may call the core before it returns.
  class Driver {
   public:
    virtual ~Driver() = default;

    // Sends `request` to the engine at `placement.address`. The driver passes that engine's events
    // to OnEvent(). `keys` are those of the request's full blocks. The core destroys the result,
    // which may be null, to cancel the attempt. This is called straight after the policy's
    // Choose().
    virtual std::unique_ptr<Generation> StartAttempt(AttemptId id, const Placement& placement,
                                                     GenerateRequest request,
                                                     std::span<const BlockKey> keys) = 0;
    // Gives an event to the stream's client, who sees one stream however many attempts it takes.
    virtual void Deliver(StreamId id, GenerateEvent event) = 0;
    // Arranges a call of Retry(id) after `delay`.
    virtual void ScheduleRetry(StreamId id, absl::Duration delay) = 0;

    // Says that an engine of `agent` has accepted the stream, before the client hears of it.
    // `is_failover` is true if an engine had accepted the stream before.
    virtual void OnAccepted(StreamId /*id*/, int /*agent*/, bool /*is_failover*/) {}
    // The core calls this once for each attempt: at its first token, with the time that took, or
    // else at its end. `request` is as it was when the attempt began.
    virtual void OnPlacementOutcome(AttemptId /*id*/, const GenerateRequest& /*request*/,
                                    const Placement& /*placement*/,
                                    std::optional<double> /*actual_ttft_s*/) {}
  };

  struct Options {
    // How long a stream that has lost its engine waits for another to be ready.
    absl::Duration resume_wait = absl::ZeroDuration();
    int block_tokens = kBlockTokens;
    // A real agent reports an engine's load before it sends a request's first event, so that event
    // ends the placer's reservation. A driver whose reports lag behind its events sets this to
    // false, and calls Unreserve() for each attempt once a report includes it.
    bool reports_precede_events = true;
  };

  // `policy` and `driver` must outlive the core.
  RouterCore(PlacementPolicy& policy, Driver& driver, const Options& options);

  // Agents have small numbers, which the caller chooses. An agent may report before it is attached,
  // but no request may arrive until it is. `name` goes before its engines' names, and may be empty.
  void Attach(int agent, std::string name);
  void OnReport(int agent, const AgentReport& report, absl::Time now);
  // Moves the agent's streams to other engines, and forgets all that it reported.
  void Detach(int agent, absl::Time now);

  // Starts a stream under an id that is not in use. `keys` are those of the prompt's full blocks;
  // the caller computes them so that it can do so on another thread.
  void Submit(StreamId id, GenerateRequest request, std::vector<BlockKey> keys, absl::Time now);
  // These three ignore a stream or an attempt that has ended.
  void OnEvent(AttemptId id, GenerateEvent event, absl::Time now);
  void Cancel(StreamId id, absl::Time now);
  void Retry(StreamId id, absl::Time now);

  // See Options::reports_precede_events.
  void Unreserve(const Placement& placement) { placer_.Unreserve(placement); }

  // Fails the streams in progress, and all later ones.
  void ShutDown();

  int ready_engines() const { return placer_.ready_engines(); }
  std::string EngineName(EngineAddress address) const;

 private:
  struct Attempt {
    Placement placement;
    std::unique_ptr<Generation> generation;
    absl::Time start;
    bool is_reserved = false;  // The core has yet to end the placer's reservation.
    bool has_outcome = false;  // The driver has been told the placement's outcome.
  };

  struct EngineState {
    bool ready = false;
    bool evacuating = false;
    int blocks = 0;

    friend bool operator==(const EngineState&, const EngineState&) = default;
  };

  struct Stream {
    // Returns the usage of all attempts together, given that of the present one.
    Usage Total(const Usage& present) const;

    StreamId id = 0;
    GenerateRequest request;  // Each delivered token is appended to its `generated`.
    std::vector<BlockKey> keys;
    std::optional<Attempt> attempt;  // It is empty while the stream waits for an engine.
    int attempts = 0;
    int engines_lost = 0;  // The engines that failed after the stream was first accepted.
    // The engines that have failed the stream, or that it has left, since its last token.
    std::vector<EngineAddress> failed_on;
    Status last_failure;
    absl::Time give_up_at = absl::InfiniteFuture();
    // The total usage of the ended attempts. It is empty until one of them has given a token.
    std::optional<Usage> earlier_usage;
    std::optional<Usage> latest_usage;  // Total(), as of the last token.
    bool accepted = false;
    bool cancelled = false;
  };

  Stream* Find(StreamId id);
  // Returns the ids of the streams that pass `test`, in ascending order.
  std::vector<StreamId> StreamsWhere(absl::FunctionRef<bool(const Stream&)> test) const;

  // Decides what happens to a stream that has no attempt. It starts the next attempt, schedules a
  // retry, or ends the stream.
  void Continue(Stream& stream);
  std::optional<Placement> Place(Stream& stream, std::span<const EngineAddress> avoid);
  void Launch(Stream& stream, Placement placement);

  void On(Stream& stream, const Accepted& accepted);
  void On(Stream& stream, SampledToken token);
  void On(Stream& stream, Finished finished);
  void On(Stream& stream, const Failed& failed);

  void MoveStreamsOffEvacuatingEngines();
  void TryToMove(Stream& stream);

  void EndReservation(Attempt& attempt);
  void ReportOutcome(Stream& stream, std::optional<double> actual_ttft_s);
  void EndAttempt(Stream& stream);
  // Destroys `stream`.
  void End(Stream& stream, GenerateEvent last);

  const Options options_;
  Driver& driver_;
  Placer placer_;
  absl::Time now_;  // The time that came with the call in progress.
  std::map<int, std::string> agent_names_;
  std::map<EngineAddress, EngineState> engines_;
  absl::node_hash_map<StreamId, Stream> streams_;
  bool shut_down_ = false;
};

}  // namespace rekindle
