#pragma once

#include <mutex>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "core/base/metrics.h"
#include "core/generator.h"
#include "core/step_time.h"

namespace rekindle {

// Publishes an agent's Prometheus series of prompt and output tokens, by tenant. Thread-safe.
class TokenMetrics final : public TokenCounter {
 public:
  explicit TokenMetrics(Metrics metrics);

  // Starts the tenant's counters at zero.
  void Declare(const std::string& tenant) { SeriesOf(tenant); }
  // Sets the model of step times by which later cache hits are converted to time saved.
  void SetStepTime(const StepTimeModel& step_time);

  void CountPrompt(const std::string& tenant, const Usage& usage) override;
  void CountOutput(const std::string& tenant, int64_t tokens) override;

 private:
  struct TenantSeries {
    prometheus::Counter* output = nullptr;
    prometheus::Counter* computed = nullptr;
    PerTier<prometheus::Counter*> cached;
  };

  TenantSeries SeriesOf(const std::string& tenant);

  Metrics metrics_;
  PerTier<prometheus::Counter*> saved_seconds_;

  std::mutex mutex_;
  absl::flat_hash_map<std::string, TenantSeries> tenants_;
  StepTimeModel step_time_;
};

}  // namespace rekindle
