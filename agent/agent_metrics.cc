#include "agent/agent_metrics.h"

#include <utility>

#include "agent/cache/cache_metrics.h"

namespace rekindle {
namespace {

constexpr const char* kRunningHelp = "Requests that hold KV memory on an engine.";
constexpr const char* kWaitingHelp = "Requests queued for an engine.";

prometheus::Counter& Checkpoints(Metrics& metrics, const std::string& outcome) {
  return metrics.Counter(
      "rekindle_checkpoints_total",
      "Checkpoints of windows and recurrent states that requests made or went without.",
      {{"outcome", outcome}});
}

}  // namespace

AgentMetrics::ShortenedHits::ShortenedHits(Metrics& metrics, const std::string& reason)
    : requests(metrics.Counter("rekindle_shortened_hits_total",
                               "Requests that had to resume before the end of their cached blocks.",
                               {{"reason", reason}})),
      tokens(metrics.Counter("rekindle_shortened_hit_tokens_total",
                             "Cached tokens that those requests computed again.",
                             {{"reason", reason}})) {}

AgentMetrics::AgentMetrics(Metrics& metrics, int engines, const SchedulerOptions& scheduling)
    : tokens_(std::make_shared<TokenMetrics>(metrics)),
      running_(metrics.Gauge("rekindle_requests_running", kRunningHelp)),
      waiting_(metrics.Gauge("rekindle_requests_waiting", kWaitingHelp)),
      vllm_running_(metrics.Gauge("vllm:num_requests_running", kRunningHelp)),
      vllm_waiting_(metrics.Gauge("vllm:num_requests_waiting", kWaitingHelp)),
      vllm_usage_(metrics.Gauge("vllm:kv_cache_usage_perc",
                                "Share of the engines' KV memory that is in use, from 0 to 1.")),
      used_bytes_(CacheUsedBytes(metrics, Tier::kDevice)),
      capacity_bytes_(CacheCapacityBytes(metrics, Tier::kDevice)),
      preemptions_(metrics.Counter("rekindle_preemptions_total",
                                   "Times that a running request gave up its KV memory.")),
      to_device_{TransferBytes(metrics, Tier::kHost, Tier::kDevice),
                 TransferSeconds(metrics, Tier::kHost, Tier::kDevice)},
      to_host_{TransferBytes(metrics, Tier::kDevice, Tier::kHost),
               TransferSeconds(metrics, Tier::kDevice, Tier::kHost)},
      checkpoints_taken_(Checkpoints(metrics, "taken")),
      checkpoints_skipped_(Checkpoints(metrics, "skipped")),
      checkpoints_evicted_(Checkpoints(metrics, "evicted")),
      without_checkpoint_(metrics, "no_checkpoint"),
      after_failed_load_(metrics, "load_failed"),
      latest_(engines) {
  for (const auto& [name, target] :
       {std::pair("ttft", scheduling.target_ttft), {"itl", scheduling.target_itl}}) {
    metrics.Gauge("rekindle_slo_seconds", "The latency targets.", {{"target", name}})
        .Set(absl::ToDoubleSeconds(target));
  }
}

void AgentMetrics::LinkCounters::Add(const LinkTraffic& now, const LinkTraffic& before) const {
  bytes.Increment(static_cast<double>(now.bytes - before.bytes));
  seconds.Increment(now.busy_s - before.busy_s);
}

void AgentMetrics::CountCheckpoints(const CheckpointTotals& now, const CheckpointTotals& before) {
  const auto add = [&](prometheus::Counter& counter, int64_t CheckpointTotals::*total) {
    if (now.*total > before.*total)
      counter.Increment(static_cast<double>(now.*total - before.*total));
  };
  add(checkpoints_taken_, &CheckpointTotals::taken);
  add(checkpoints_skipped_, &CheckpointTotals::skipped);
  add(checkpoints_evicted_, &CheckpointTotals::evicted);
  add(without_checkpoint_.requests, &CheckpointTotals::absent);
  add(without_checkpoint_.tokens, &CheckpointTotals::absent_tokens);
  add(after_failed_load_.requests, &CheckpointTotals::failed);
  add(after_failed_load_.tokens, &CheckpointTotals::failed_tokens);
}

void AgentMetrics::Observe(int engine, const EngineStatus& status) {
  tokens_->SetStepTime(status.load.step_time);
  const std::lock_guard lock(mutex_);
  EngineStatus& latest = latest_[engine];
  preemptions_.Increment(static_cast<double>(status.load.preemptions - latest.load.preemptions));
  to_device_.Add(status.to_device, latest.to_device);
  to_host_.Add(status.to_host, latest.to_host);
  CountCheckpoints(status.checkpoints, latest.checkpoints);
  latest = {status.load, {}, status.to_device, status.to_host, status.checkpoints};

  const auto sum = [this](int EngineLoad::*field) {
    double total = 0;
    for (const EngineStatus& each : latest_) total += each.load.*field;
    return total;
  };
  running_.Set(sum(&EngineLoad::running));
  waiting_.Set(sum(&EngineLoad::waiting));
  vllm_running_.Set(running_.Value());
  vllm_waiting_.Set(waiting_.Value());
  const double blocks = sum(&EngineLoad::blocks);
  const auto block_bytes = static_cast<double>(status.load.block_bytes);
  vllm_usage_.Set(sum(&EngineLoad::pinned_blocks) / blocks);
  used_bytes_.Set((blocks - sum(&EngineLoad::free_blocks)) * block_bytes);
  capacity_bytes_.Set(blocks * block_bytes);
}

}  // namespace rekindle
