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

// Where one engine runs. Several may share a device and its weights, which outlive the agent.
struct EngineResources {
  Device* device = nullptr;
  const Network* network = nullptr;
  int blocks = 0;
  int threads = 1;
  GpuSensor sensor{};  // Empty if its energy cannot be measured.
};

struct AgentOptions {
  std::string model_digest;
  std::vector<EngineResources> engines;  // At least one, all of one kv_format().
  SchedulerOptions scheduling;  // Its limits and policies; the rest is set for each engine.
  CacheOptions cache;           // Its sizes and folders.
  absl::Duration flush_timeout = absl::Seconds(30);
  Prices prices;
  PowerModel power;
  std::filesystem::path node_share_file;  // See ReadNodeShare().
};

// One node's engines, over the cache tiers that they share.
class Agent final : public Generator {
 public:
  // Called one report at a time, on any thread. Must not block or call the agent.
  using ReportSink = std::function<void(AgentReport)>;

  // Every engine has reported by the time this returns.
  static StatusOr<std::unique_ptr<Agent>> Start(AgentOptions options, Metrics& metrics,
                                                ReportSink reports);
  // Calls Save(), with `flush_timeout`, unless that has been done.
  ~Agent() override;

  // `request.engine` must be set.
  std::unique_ptr<Generation> Generate(GenerateRequest request, EventSink sink) override;
  std::shared_ptr<TokenCounter> token_counter() override { return metrics_.tokens(); }

  // Fails the requests in progress, and all later ones. Thread-safe.
  void Shut();

  // The steps of a drain, before Save(). The first starts to save the cache while streams still
  // run, since a kill may come early. The third asks routers to move the streams that they can.
  void BeginSaving();
  void RefuseNewWork() { drain_.Enter(DrainState::Stage::kRefusing); }
  void HandOver() { drain_.Enter(DrainState::Stage::kHandingOver); }
  void WaitUntilIdle(absl::Duration timeout) { drain_.WaitUntilIdle(timeout); }

  // OK if some engine takes requests. Thread-safe.
  Status Readiness() const { return drain_.Readiness(); }
  // Destroying the agent would then wait for that engine.
  bool HasStuckEngine() const;
  // Starts the tenant's counters at zero. Thread-safe.
  void DeclareTenant(const std::string& tenant);

  // Answers a peer's request for a path under /cluster/v1/blocks. The caller has checked its token.
  // Thread-safe; does not block.
  void ServeBlocks(ServerRequest request, std::shared_ptr<Responder> responder);

  // Shuts the agent, and spends up to `timeout` writing its blocks to where they outlast it. Peers
  // are served meanwhile. Call it at most once.
  void Save(absl::Duration timeout);

 private:
  Agent(const AgentOptions& options, Metrics& metrics, ReportSink reports);
  Status StartCache(CacheOptions options, const EngineResources& resources, Metrics& metrics);
  Status StartEngine(SchedulerOptions options, const EngineResources& resources);
  Status CheckRequest(const GenerateRequest& request) const;
  void WatchSteps();
  void Recall(const BlockKey& key, const std::shared_ptr<void>& until_offered);

  const std::string model_digest_;
  const absl::Duration flush_timeout_;
  bool saved_ = false;
  DrainState drain_;
  AgentMetrics metrics_;
  CostSampler cost_sampler_;
  std::mutex recall_mutex_;
  std::vector<Engine*> recallable_;           // The engines, as the cache's thread may use them.
  std::unique_ptr<TieredCache> cache_;        // Null if all its tiers are off,
  std::unique_ptr<PeerServer> peer_server_;  // as is this.
  std::vector<std::unique_ptr<Engine>> engines_;
  EventLoop watchdog_{"watchdog"};
};

}  // namespace rekindle
