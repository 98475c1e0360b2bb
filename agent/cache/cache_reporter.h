#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "agent/cache/cache_core.h"
#include "core/base/metrics.h"

namespace rekindle {

// Turns the state and the errors of a CacheCore into metrics and log lines. It counts every error,
// but logs errors of one kind from one disk or tier at most once an hour. Not thread-safe.
class CacheReporter {
 public:
  // `folders` holds the path of each disk.
  CacheReporter(Metrics& metrics, const CacheLimits& limits,
                std::vector<std::filesystem::path> folders);

  // Logs an error with its `cause`, which a plan does not carry. It does not count the error:
  // Report() does that.
  void Explain(const CacheError& error, std::string_view cause, absl::Time now);
  // Brings the metrics up to date with `core`, and counts and logs the errors of its latest plan.
  void Report(const CacheCore& core, const CachePlan& plan, absl::Time now);

 private:
  struct TransferSeries {
    TransferSeries(Metrics& metrics, Tier from, Tier to);
    // Adds to the counters what `meter` has measured since the last call.
    void CatchUp(const LinkMeter& meter);

    prometheus::Counter& bytes;
    prometheus::Counter& seconds;
    prometheus::Counter& operation_seconds;
    LinkMeter reported;
  };

  // How a tier's eviction has fared against LRU.
  struct LruSeries {
    LruSeries(Metrics& metrics, Tier tier, int tokens_per_block);
    void Set(const LruComparison& comparison) const;

    prometheus::Gauge& lead;
    prometheus::Gauge& at_risk;
    int block_tokens;
  };

  struct PrefetchSeries {
    prometheus::Counter* used;
    prometheus::Counter* wasted;
    Prefetcher::Score reported{};
  };

  void ReportTiers(const TierPlanner& planner, std::span<const CacheError> errors, absl::Time now);
  void ReportVolume(const SharedWriter& writer);
  void ReportPrefetches(const Prefetcher& prefetcher);
  void ReportRemoteErrors(std::span<const RemoteError> errors, absl::Time now);

  const int64_t block_bytes_;
  std::vector<PrefetchSeries> prefetches_;  // Indexed by PrefetchSource.
  const absl::Duration deadline_;
  const std::vector<std::filesystem::path> folders_;
  const int64_t shared_quota_bytes_;
  prometheus::Gauge& host_used_;
  prometheus::Gauge& nvme_used_;
  prometheus::Gauge& shared_used_;
  prometheus::Gauge& shared_capacity_;
  TransferSeries reads_;
  TransferSeries writes_;
  TransferSeries shared_reads_;
  TransferSeries shared_writes_;
  TransferSeries pulls_;
  const LruSeries host_lru_;
  const LruSeries nvme_lru_;
  const LruSeries shared_lru_;
  prometheus::Counter& host_full_;
  PerTier<std::map<CacheFault, prometheus::Counter*>> errors_;
  PerTier<std::map<CacheFault, absl::Time>> remote_quiet_until_;
  std::map<std::pair<std::optional<int>, CacheFault>, absl::Time> quiet_until_;
};

}  // namespace rekindle
