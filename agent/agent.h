#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "agent/agent_metrics.h"
#include "agent/cache/tiered_cache.h"
#include "agent/cost_sampler.h"
#include "agent/drain_state.h"
#include "core/base/metrics.h"
#include "core/generator.h"
#include "core/report.h"
#include "engine/backend.h"
#include "engine/loop/engine.h"
#include "net/server/http_server.h"

namespace rekindle {

class PeerServer;

// What one engine runs on. Several engines may share a device and its weights. The device and the
// model must outlive the agent.
struct EngineResources {
  Device* device = nullptr;
  const Model* model = nullptr;
  // The size of the engine's KV pool, in blocks.
  int blocks = 0;
  int threads = 1;
  GpuSensor sensor{};  // It is empty if the device's energy cannot be measured.
};

struct AgentOptions {
  std::string model_digest;
  // There must be at least one engine, and all devices must have the same kv_format().
  std::vector<EngineResources> engines;
  // The caller sets the limits and policies. The agent fills in each engine's name and sizes.
  SchedulerOptions scheduling;
  // The caller sets the tiers' sizes and folders. The agent fills in what depends on the model.
  CacheOptions cache;
  absl::Duration flush_timeout = absl::Seconds(30);
  Prices prices;
  PowerModel power;
  std::filesystem::path node_share_file;  // See ReadNodeShare().
};

// An agent serves one model on one node. It owns the node's engines and the cache tiers that they
// share, and reports their load and cached blocks to whoever routes requests. Generate() and the
// methods marked thread-safe may be called on any thread; one thread should run the shutdown.
class Agent final : public Generator {
 public:
  // The agent calls the sink with one report at a time, on any thread. The sink must not block or
  // call the agent.
  using ReportSink = std::function<void(AgentReport)>;

  // Every engine has reported by the time this returns.
  static StatusOr<std::unique_ptr<Agent>> Start(AgentOptions options, Metrics& metrics,
                                                ReportSink reports);
  // Calls Save() with `flush_timeout`, unless Save() has been called already.
  ~Agent() override;

  // The router must have set `request.engine` to the engine that is to run the request.
  std::unique_ptr<Generation> Generate(GenerateRequest request, EventSink sink) override;
  std::shared_ptr<TokenCounter> token_counter() override { return metrics_.tokens(); }

  // Fails the requests in progress, and all later ones. Thread-safe.
  void ShutDown();

  // A drain calls these four in order, and then Save(). BeginSaving() starts saving the cache while
  // streams still run, because the process may be killed early. HandOver() asks routers to move the
  // running streams to other agents where they can.
  void BeginSaving();
  void RefuseNewWork() { drain_.Enter(DrainState::Stage::kRefusing); }
  void HandOver() { drain_.Enter(DrainState::Stage::kHandingOver); }
  void WaitUntilIdle(absl::Duration timeout) { drain_.WaitUntilIdle(timeout); }

  // Returns OK if at least one engine takes requests. Thread-safe.
  Status Readiness() const { return drain_.Readiness(); }
  // Returns true if an engine is stuck in a step. Destroying the agent would wait for that step.
  bool HasStuckEngine() const;
  // Starts the tenant's counters at zero. Thread-safe.
  void DeclareTenant(const std::string& tenant);

  // Answers a peer's request for a path under /cluster/v1/blocks. The caller must have checked the
  // peer's token. It is thread-safe and does not block.
  void ServeBlocks(ServerRequest request, std::shared_ptr<Responder> responder);

  // Calls ShutDown(), and then spends up to `timeout` writing cached blocks to the tiers that
  // outlast the process. Peers are still served meanwhile. Call it at most once.
  void Save(absl::Duration timeout);

 private:
  Agent(const AgentOptions& options, Metrics& metrics, ReportSink reports);
  Status StartCache(CacheOptions options, const EngineResources& resources, Metrics& metrics);
  Status StartEngine(SchedulerOptions options, const EngineResources& resources);
  Status CheckRequest(const GenerateRequest& request) const;
  void WatchSteps();
  // Asks the engines to hand the cache a block that only device memory may still hold. See
  // TieredCache::Recall for `until_offered`.
  void Recall(const BlockKey& key, const std::shared_ptr<void>& until_offered);

  const std::string model_digest_;
  const absl::Duration flush_timeout_;
  bool saved_ = false;
  DrainState drain_;
  AgentMetrics metrics_;
  CostSampler cost_sampler_;
  std::mutex recall_mutex_;
  // The engines that Recall() may use. It runs on the cache's thread, so `recall_mutex_` guards
  // them.
  std::vector<Engine*> recallable_;
  // The cache and the peer server are null if every tier below the device is off.
  std::unique_ptr<TieredCache> cache_;
  std::unique_ptr<PeerServer> peer_server_;
  std::vector<std::unique_ptr<Engine>> engines_;
  EventLoop watchdog_{"watchdog"};
};

}  // namespace rekindle
