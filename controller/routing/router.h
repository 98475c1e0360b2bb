#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/time/time.h"
#include "controller/placement/placer.h"
#include "core/base/event_loop.h"
#include "core/base/metrics.h"
#include "core/generator.h"
#include "core/placement_log.h"
#include "core/report.h"

namespace rekindle {

// Sends each request for one model to the engine where it costs least, and goes on elsewhere with a
// stream whose engine fails or is being emptied. It works on a thread of its own, where sinks are
// called; its methods are thread-safe, and take effect in the order called.
class Router final : public Generator {
 public:
  struct AgentLink {
    Generator* generator = nullptr;         // Valid until Detach() has taken effect, or Stop().
    std::shared_ptr<void> owner = nullptr;  // Kept until then.
    std::string name = "";                  // Goes before its engines' names.
    std::string url = "";                   // Where other agents reach it; empty if they cannot.
    std::function<void(PlacementRecord)> record = nullptr;  // Takes the placements made on it.
  };

  // A stream that has lost its engine waits up to `resume_wait` for another to be ready.
  explicit Router(Metrics metrics, absl::Duration resume_wait = absl::ZeroDuration());
  ~Router() override { Stop(); }

  // Starts the series that a router with these labels will have.
  static void DeclareMetrics(const Metrics& metrics) { Series{metrics}; }

  // An agent may report before it is attached, but no request may arrive until it is.
  void Attach(int agent, AgentLink link);
  void OnReport(int agent, AgentReport report);
  // Its streams go elsewhere, and all that it reported is forgotten.
  void Detach(int agent);
  // Fails the requests in progress, and all later ones.
  void Shut();
  // Shuts, and lets go of the agents. No request may follow. Not for the router's own thread.
  void Stop();

  // OK if some engine takes requests.
  Status Readiness() const;

  std::unique_ptr<Generation> Generate(GenerateRequest request, EventSink sink) override;

 private:
  class Handle;
  class StreamCounter;
  using StreamId = uint64_t;

  struct Series {
    explicit Series(Metrics labelled);

    Metrics metrics;  // Keeps the others alive.
    prometheus::Gauge& ready_engines;
    prometheus::Counter& failovers;
    prometheus::Histogram& ttft_ratio;
  };

  // A stream's stay on one engine.
  struct Attempt {
    Placement placement;
    std::unique_ptr<Generation> generation;
    absl::Time start;
    bool settled = false;
    bool recorded = false;
  };

  struct EngineState {
    bool ready = false;
    bool evacuating = false;
    int blocks = 0;

    friend bool operator==(const EngineState&, const EngineState&) = default;
  };

  struct Stream {
    // What its attempts have used together, if the present one has used `present`.
    Usage Total(const Usage& present) const;

    StreamId id = 0;
    GenerateRequest request;  // Its `generated` grows.
    EventSink sink;
    std::shared_ptr<StreamCounter> counter;
    std::vector<BlockKey> keys;
    std::optional<Attempt> attempt;  // Empty while it waits for an engine.
    int attempts = 0;
    int engines_lost = 0;                  // Those that failed while they had it.
    std::vector<EngineAddress> failed_on;  // Since its last token.
    Status failure;                        // The latest.
    absl::Time give_up = absl::InfiniteFuture();
    std::optional<Usage> earlier;  // The total of its ended attempts, once they have given a token.
    std::optional<Usage> latest;   // Total(), as of its last token.
    bool accepted = false;
    bool cancelled = false;
  };

  std::optional<Placement> Place(Stream& stream, std::span<const EngineAddress> avoid);
  void Launch(Stream& stream, Placement placement);
  void Cancel(StreamId id);
  void OnEvent(StreamId id, int attempt, GenerateEvent event);
  void On(Stream& stream, const Accepted& accepted);
  void On(Stream& stream, SampledToken token);
  void On(Stream& stream, Finished finished);
  void On(Stream& stream, const Failed& failed);
  // Starts the stream's next attempt, waits for an engine, or ends it.
  void Continue(Stream& stream);
  void MoveEvacuees();
  void TryToMove(Stream& stream);
  void CountReadyEngines();
  void Record(Stream& stream, std::optional<double> actual_ttft_s);
  void EndAttempt(Stream& stream);
  void End(Stream& stream, GenerateEvent last);
  std::string EngineName(EngineAddress address) const;
  std::vector<StreamId> StreamsWhere(const std::function<bool(const Stream&)>& test) const;

  const absl::Duration resume_wait_;
  const Series series_;
  std::atomic<int> ready_engines_ = 0;
  std::atomic<StreamId> last_id_ = 0;

  // The rest belongs to `loop_`, which agents' sinks share, since they may outlive the router.
  LeastCostPolicy policy_;
  Placer placer_{policy_};
  std::map<int, AgentLink> agents_;
  std::map<EngineAddress, EngineState> engines_;
  absl::node_hash_map<StreamId, Stream> streams_;
  bool shut_ = false;
  const std::shared_ptr<EventLoop> loop_ = std::make_shared<EventLoop>("router");
};

}  // namespace rekindle
