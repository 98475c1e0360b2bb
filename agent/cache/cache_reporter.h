#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"
#include "agent/cache/prefetch/prefetcher.h"
#include "agent/cache/shared/shared_writer.h"
#include "agent/cache/tiers/tier_planner.h"
#include "core/base/metrics.h"

namespace rekindle {

// The metrics and log lines of the tiers below the device. Every error is counted, but one folder's
// errors of one kind get a line only now and then. Not thread-safe.
class CacheReporter {
 public:
  // `folders` are the disks of `limits`.
  CacheReporter(Metrics& metrics, const CacheLimits& limits,
                std::vector<std::filesystem::path> folders);

  // Logs an error for which there are better words than Report() has. It does not count it.
  void Explain(const CacheError& error, std::string_view cause, absl::Time now);
  void Report(const TierPlanner& ledger, std::span<const CacheError> errors, absl::Time now);
  void Report(const SharedWriter& writer);
  void Report(const Prefetcher& prefetcher);
  void Report(std::span<const RemoteError> errors, absl::Time now);

 private:
  struct TransferSeries {
    TransferSeries(Metrics& metrics, Tier from, Tier to);
    void CatchUp(const LinkMeter& meter);

    prometheus::Counter& bytes;
    prometheus::Counter& seconds;
    prometheus::Counter& operation_seconds;
    LinkMeter reported;
  };

  struct PrefetchSeries {
    prometheus::Counter* used;
    prometheus::Counter* wasted;
    Prefetcher::Score reported{};
  };

  const int64_t block_bytes_;
  std::vector<PrefetchSeries> prefetches_;  // By source.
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
  prometheus::Counter& host_full_;
  PerTier<std::map<CacheFault, prometheus::Counter*>> errors_;
  PerTier<std::map<CacheFault, absl::Time>> remote_quiet_until_;
  std::map<std::pair<std::optional<int>, CacheFault>, absl::Time> quiet_until_;
};

}  // namespace rekindle
