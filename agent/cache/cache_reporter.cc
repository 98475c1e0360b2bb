#include "agent/cache/cache_reporter.h"

#include <string>
#include <utility>

#include "agent/cache/cache_metrics.h"
#include "core/base/log.h"
#include "core/base/units.h"

namespace rekindle {
namespace {

constexpr absl::Duration kQuietTime = absl::Hours(1);

prometheus::Counter& Errors(Metrics& metrics, Tier tier, CacheFault fault) {
  return metrics.Counter(
      "rekindle_cache_errors_total", "Times that a cache tier could not give or keep a block.",
      {{"tier", std::string(TierName(tier))}, {"reason", std::string(FaultName(fault))}});
}

}  // namespace

CacheReporter::TransferSeries::TransferSeries(Metrics& metrics, Tier from, Tier to)
    : bytes(TransferBytes(metrics, from, to)),
      seconds(TransferSeconds(metrics, from, to)),
      operation_seconds(metrics.Counter(
          "rekindle_transfer_operation_seconds_total",
          "The sum of the copies' own times; its rate is the mean number in flight.",
          TransferLabels(from, to))) {}

void CacheReporter::TransferSeries::CatchUp(const LinkMeter& meter) {
  bytes.Increment(static_cast<double>(meter.total_bytes() - reported.total_bytes()));
  seconds.Increment(absl::ToDoubleSeconds(meter.total_time() - reported.total_time()));
  operation_seconds.Increment(
      absl::ToDoubleSeconds(meter.operation_time() - reported.operation_time()));
  reported = meter;
}

CacheReporter::LruSeries::LruSeries(Metrics& metrics, Tier tier, int tokens_per_block)
    : lead(metrics.Gauge("rekindle_cache_lead_over_lru_tokens",
                         "A tier's hits since the start, less those that LRU would have given.",
                         {{"tier", std::string(TierName(tier))}})),
      at_risk(
          metrics.Gauge("rekindle_cache_at_risk_tokens",
                        "Tokens that LRU would hold, and that a tier has given up or backdated.",
                        {{"tier", std::string(TierName(tier))}})),
      block_tokens(tokens_per_block) {}

void CacheReporter::LruSeries::Set(const LruComparison& comparison) const {
  lead.Set(static_cast<double>(comparison.lead_blocks * block_tokens));
  at_risk.Set(static_cast<double>(comparison.at_risk_blocks * block_tokens));
}

CacheReporter::CacheReporter(Metrics& metrics, const CacheLimits& limits,
                             std::vector<std::filesystem::path> folders)
    : block_bytes_(limits.block_bytes),
      deadline_(limits.deadline),
      folders_(std::move(folders)),
      shared_quota_bytes_(limits.shared_quota_bytes),
      host_used_(CacheUsedBytes(metrics, Tier::kHost)),
      nvme_used_(CacheUsedBytes(metrics, Tier::kNvme)),
      shared_used_(CacheUsedBytes(metrics, Tier::kShared)),
      shared_capacity_(CacheCapacityBytes(metrics, Tier::kShared)),
      reads_(metrics, Tier::kNvme, Tier::kHost),
      writes_(metrics, Tier::kHost, Tier::kNvme),
      shared_reads_(metrics, Tier::kShared, Tier::kHost),
      shared_writes_(metrics, Tier::kHost, Tier::kShared),
      pulls_(metrics, Tier::kPeer, Tier::kHost),
      host_lru_(metrics, Tier::kHost, limits.block_tokens),
      nvme_lru_(metrics, Tier::kNvme, limits.block_tokens),
      shared_lru_(metrics, Tier::kShared, limits.block_tokens),
      host_full_(Errors(metrics, Tier::kHost, CacheFault::kFull)) {
  CacheCapacityBytes(metrics, Tier::kHost)
      .Set(static_cast<double>(limits.host_tier ? limits.slots * limits.block_bytes : 0));
  CacheCapacityBytes(metrics, Tier::kNvme)
      .Set(static_cast<double>(limits.disks * limits.disk_quota_bytes));
  for (const Tier tier : {Tier::kNvme, Tier::kShared, Tier::kPeer}) {
    for (const CacheFault fault : kCacheFaults)
      errors_[tier][fault] = &Errors(metrics, tier, fault);
  }
  for (const PrefetchSource source : kPrefetchSources) {
    const auto bytes = [&](const char* outcome) {
      return &metrics.Counter(
          "rekindle_prefetch_bytes_total", "Bytes fetched into host memory ahead of a request.",
          {{"source", std::string(PrefetchSourceName(source))}, {"outcome", outcome}});
    };
    prefetches_.push_back({bytes("used"), bytes("wasted")});
  }
}

void CacheReporter::Report(const CacheCore& core, const CachePlan& plan, absl::Time now) {
  if (const SharedWriter* writer = core.shared_writer()) ReportVolume(*writer);
  ReportTiers(core.tiers(), plan.errors, now);
  ReportRemoteErrors(plan.remote_errors, now);
  ReportPrefetches(core.prefetcher());
}

void CacheReporter::ReportPrefetches(const Prefetcher& prefetcher) {
  for (const PrefetchSource source : kPrefetchSources) {
    PrefetchSeries& series = prefetches_[static_cast<size_t>(source)];
    const Prefetcher::Score& score = prefetcher.score(source);
    const Prefetcher::Score before = std::exchange(series.reported, score);
    const auto add = [&](prometheus::Counter& bytes, int64_t blocks) {
      if (blocks > 0) bytes.Increment(static_cast<double>(blocks * block_bytes_));
    };
    add(*series.used, score.used_blocks - before.used_blocks);
    add(*series.wasted, score.wasted_blocks - before.wasted_blocks);
  }
}

void CacheReporter::Explain(const CacheError& error, std::string_view cause, absl::Time now) {
  absl::Time& quiet_until = quiet_until_[{error.disk, error.fault}];
  if (now < quiet_until) return;
  quiet_until = now + kQuietTime;
  LogWarning("{} cache: {}; what is not cached will be computed (repeats are only counted)",
             error.disk ? "NVMe" : "host", cause);
}

void CacheReporter::ReportTiers(const TierPlanner& planner, std::span<const CacheError> errors,
                                absl::Time now) {
  host_used_.Set(static_cast<double>(planner.used_bytes(Tier::kHost)));
  nvme_used_.Set(static_cast<double>(planner.used_bytes(Tier::kNvme)));
  host_lru_.Set(planner.comparison(Tier::kHost));
  nvme_lru_.Set(planner.comparison(Tier::kNvme));
  reads_.CatchUp(planner.reads());
  writes_.CatchUp(planner.writes());
  shared_reads_.CatchUp(planner.remote_reads(Tier::kShared));
  pulls_.CatchUp(planner.remote_reads(Tier::kPeer));
  for (const CacheError& error : errors) {
    if (!error.disk) {
      host_full_.Increment();
      Explain(error, "no memory came free in time for a block to be stored", now);
      continue;
    }
    errors_[Tier::kNvme].at(error.fault)->Increment();
    // The planner detects timeouts and files of the wrong size itself, so they are logged here. Any
    // other fault comes from a failed job, whose cause the driver has passed to Explain().
    const std::string& folder = folders_[*error.disk].native();
    if (error.fault == CacheFault::kTimeout) {
      Explain(error, folder + " did not answer within " + FormatTime(deadline_), now);
    } else if (error.fault == CacheFault::kCorrupt) {
      Explain(error, folder + " holds a block file of the wrong size", now);
    }
  }
}

// Only the agent that holds the volume's lease reports its size, so a sum over all agents counts
// the volume once.
void CacheReporter::ReportVolume(const SharedWriter& writer) {
  shared_writes_.CatchUp(writer.writes());
  shared_lru_.Set(writer.comparison());
  const std::optional<int64_t> used_bytes = writer.volume_bytes();
  shared_used_.Set(static_cast<double>(used_bytes.value_or(0)));
  shared_capacity_.Set(static_cast<double>(used_bytes ? shared_quota_bytes_ : 0));
}

void CacheReporter::ReportRemoteErrors(std::span<const RemoteError> errors, absl::Time now) {
  for (const RemoteError& error : errors) {
    errors_[error.tier].at(error.fault)->Increment();
    absl::Time& quiet_until = remote_quiet_until_[error.tier][error.fault];
    if (now < quiet_until) continue;
    quiet_until = now + kQuietTime;
    LogWarning("{} cache: {}; what is not cached will be computed (repeats are only counted)",
               TierName(error.tier), error.cause);
  }
}

}  // namespace rekindle
