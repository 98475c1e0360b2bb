#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "controller/routing/router_core.h"
#include "core/base/event_loop.h"
#include "core/base/metrics.h"
#include "core/generator.h"
#include "core/placement_log.h"
#include "core/report.h"

namespace rekindle {

// Sends each request for one model to the engine where it costs least. RouterCore makes the
// decisions; this class gives it a thread, a clock, the agents and metrics.
//
// The public methods are thread-safe, and take effect in the order in which they are called. Sinks
// are called on the router's thread.
class Router final : public Generator, private RouterCore::Driver {
 public:
  struct AgentLink {
    Generator* generator = nullptr;  // It must live until Detach() has taken effect, or Stop().
    std::shared_ptr<void> owner = nullptr;  // The router keeps this alive until then.
    std::string name = "";                  // This goes before the names of the agent's engines.
    std::string url = "";  // Other agents fetch blocks from here. It is empty if they cannot.
    // If this is set, it receives the record of each placement on the agent.
    std::function<void(PlacementRecord)> record = nullptr;
  };

  // A stream that has lost its engine waits up to `resume_wait` for another to be ready.
  explicit Router(Metrics metrics, absl::Duration resume_wait = absl::ZeroDuration());
  ~Router() override { Stop(); }

  // Creates a router's series at zero, so that a pool has them before it has any agent.
  static void DeclareMetrics(const Metrics& metrics) { Series{metrics}; }

  // RouterCore's methods of the same names describe these four.
  void Attach(int agent, AgentLink link);
  void OnReport(int agent, AgentReport report);
  void Detach(int agent);
  void ShutDown();
  // Calls ShutDown(), detaches all agents and joins the thread. No request may follow. The router's
  // own thread must not call this.
  void Stop();

  // Returns OK if some engine takes requests.
  Status Readiness() const;

  std::unique_ptr<Generation> Generate(GenerateRequest request, EventSink sink) override;

 private:
  class Handle;
  class StreamCounter;
  using StreamId = RouterCore::StreamId;
  using AttemptId = RouterCore::AttemptId;

  struct Series {
    explicit Series(Metrics labelled);

    Metrics metrics;  // This keeps the series below alive.
    prometheus::Gauge& ready_engines;
    prometheus::Counter& failovers;
    prometheus::Histogram& ttft_ratio;
  };

  struct Client {
    EventSink sink;
    std::shared_ptr<StreamCounter> counter;  // It is null until an engine accepts the stream.
  };

  // The private methods run on the router's thread.
  std::unique_ptr<Generation> StartAttempt(AttemptId id, const Placement& placement,
                                           GenerateRequest request,
                                           std::span<const BlockKey> keys) override;
  void Deliver(StreamId id, GenerateEvent event) override;
  void ScheduleRetry(StreamId id, absl::Duration delay) override;
  void OnAccepted(StreamId id, int agent, bool is_failover) override;
  void OnPlacementOutcome(AttemptId id, const GenerateRequest& request, const Placement& placement,
                          std::optional<double> actual_ttft_s) override;
  void DetachNow(int agent);
  void CountReadyEngines();

  const Series series_;
  std::atomic<int> ready_engines_ = 0;
  std::atomic<StreamId> last_id_ = 0;

  // Only the router's thread uses these four.
  std::map<int, AgentLink> agents_;
  absl::flat_hash_map<StreamId, Client> clients_;
  LeastCostPolicy policy_;
  RouterCore core_;

  // The sinks that agents hold share the loop, since they may outlive the router.
  const std::shared_ptr<EventLoop> loop_ = std::make_shared<EventLoop>("router");
};

}  // namespace rekindle
