#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "agent/token_metrics.h"
#include "core/base/metrics.h"
#include "engine/loop/engine.h"

namespace rekindle {

// Publishes the Prometheus series about an agent's engines, summed over all of them. The cache
// tiers below the device publish their own series. Thread-safe.
class AgentMetrics {
 public:
  AgentMetrics(Metrics& metrics, int engines, const SchedulerOptions& scheduling);

  // Starts the tenant's counters at zero.
  void Declare(const std::string& tenant) { tokens_->Declare(tenant); }
  const std::shared_ptr<TokenMetrics>& tokens() const { return tokens_; }
  void Observe(int engine, const EngineStatus& status);

 private:
  struct LinkCounters {
    void Add(const LinkTraffic& now, const LinkTraffic& before) const;

    prometheus::Counter& bytes;
    prometheus::Counter& seconds;
  };

  // The hits that ended early for one reason, and the tokens that they lost.
  struct ShortenedHits {
    ShortenedHits(Metrics& metrics, const std::string& reason);

    prometheus::Counter& requests;
    prometheus::Counter& tokens;
  };

  void CountCheckpoints(const CheckpointTotals& now, const CheckpointTotals& before);

  const std::shared_ptr<TokenMetrics> tokens_;
  prometheus::Gauge& running_;
  prometheus::Gauge& waiting_;
  prometheus::Gauge& vllm_running_;
  prometheus::Gauge& vllm_waiting_;
  prometheus::Gauge& vllm_usage_;
  prometheus::Gauge& used_bytes_;
  prometheus::Gauge& capacity_bytes_;
  prometheus::Counter& preemptions_;
  const LinkCounters to_device_;
  const LinkCounters to_host_;
  prometheus::Counter& checkpoints_taken_;
  prometheus::Counter& checkpoints_skipped_;
  prometheus::Counter& checkpoints_evicted_;
  const ShortenedHits without_checkpoint_;
  const ShortenedHits after_failed_load_;

  std::mutex mutex_;
  std::vector<EngineStatus> latest_;  // Each engine's last status, without its block changes.
};

}  // namespace rekindle
