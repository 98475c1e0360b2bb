#include "tools/simulate/run_statistics.h"

#include <algorithm>
#include <cmath>

namespace rekindle {
namespace {

// A reading visits every engine, so a large cluster cannot afford one for each request.
constexpr Nanos kReadingInterval = 100'000'000;

}  // namespace

void RunStatistics::OnSent(bool is_measured) {
  ++sent_;
  if (!is_measured || (first_ && context_.clock.now() - last_.time < kReadingInterval)) return;
  last_ = ReadTotals();
  if (!first_) first_ = last_;
}

void RunStatistics::OnFirstToken(double predicted_ttft_s, absl::Duration ttft) {
  prediction_errors_.push_back(std::abs(predicted_ttft_s / absl::ToDoubleSeconds(ttft) - 1));
}

void RunStatistics::OnFinished(const Usage& usage) {
  prompt_tokens_ += usage.prompt_tokens;
  for (const Tier tier : kTiers) cached_tokens_[tier] += usage.cached_tokens[tier];
}

RunStatistics::Totals RunStatistics::ReadTotals() const {
  Totals totals = {.time = context_.clock.now(), .requests = sent_};
  // A model with no full group stores every block of its window, which is then simply its KV.
  const CacheGroup kv_group =
      context_.shape.full_pages > 0 ? CacheGroup::kFull : CacheGroup::kWindow;
  for (const SimulatedCluster::Node& node : cluster_.nodes()) {
    const TierPlanner& tiers = node.cache.core().tiers();
    totals.disk_read_bytes += static_cast<double>(tiers.reads().total_bytes());
    totals.disk_write_bytes += static_cast<double>(tiers.writes().total_bytes());
    for (const SimulatedEngine& engine : node.engines) {
      totals.gpu_busy += static_cast<double>(engine.gpu().Busy(totals.time));
      totals.gpu_stopped += static_cast<double>(engine.stopped());
      totals.transfer_wait_s += absl::ToDoubleSeconds(engine.scheduler().transfer_wait());
      for (const CacheGroup group : kCacheGroups) {
        (group == kv_group ? totals.stored_kv_bytes : totals.stored_checkpoint_bytes) +=
            static_cast<double>(engine.stored_pages(group) * context_.block_bytes);
      }
      totals.preemptions += static_cast<double>(engine.scheduler().preemptions());
    }
  }
  return totals;
}

std::optional<double> RunStatistics::PrefetchPrecision(PrefetchSource source) const {
  double used = 0;
  double fetched = 0;
  for (const SimulatedCluster::Node& node : cluster_.nodes()) {
    const Prefetcher::Score& score = node.cache.core().prefetcher().score(source);
    used += static_cast<double>(score.used_blocks);
    fetched += static_cast<double>(score.used_blocks + score.wasted_blocks);
  }
  return fetched > 0 ? std::optional(used / fetched) : std::nullopt;
}

std::vector<std::pair<std::string, double>> RunStatistics::Extras() {
  const Totals first = first_.value_or(last_);
  const double seconds = 1e-9 * static_cast<double>(last_.time - first.time);
  if (seconds <= 0 || prompt_tokens_ == 0) return {};
  const auto gpus =
      static_cast<double>(context_.deployment.nodes * context_.hardware.gpus_per_node);
  std::vector<std::pair<std::string, double>> extras = {
      {"gpu_busy_fraction", 1e-9 * (last_.gpu_busy - first.gpu_busy) / gpus / seconds},
      {"nvme_read_bytes_per_s", (last_.disk_read_bytes - first.disk_read_bytes) / seconds},
      {"nvme_write_bytes_per_s", (last_.disk_write_bytes - first.disk_write_bytes) / seconds},
      {"preemptions", last_.preemptions - first.preemptions},
      {"transfer_wait_s",
       (last_.transfer_wait_s - first.transfer_wait_s) / (last_.requests - first.requests)}};
  for (const PrefetchSource source : kPrefetchSources) {
    if (const std::optional<double> precision = PrefetchPrecision(source)) {
      extras.emplace_back(fmt::format("{}_prefetch_precision", PrefetchSourceName(source)),
                          *precision);
    }
  }
  if (!context_.shape.is_plain()) {
    extras.emplace_back("stored_kv_bytes", last_.stored_kv_bytes - first.stored_kv_bytes);
    extras.emplace_back("stored_checkpoint_bytes",
                        last_.stored_checkpoint_bytes - first.stored_checkpoint_bytes);
  }
  if (!context_.Has(Mechanism::kOverlap)) {
    extras.emplace_back("gpu_stopped_fraction",
                        1e-9 * (last_.gpu_stopped - first.gpu_stopped) / gpus / seconds);
  }
  for (const Tier tier : kTiers) {
    extras.emplace_back(fmt::format("{}_hit_fraction", TierName(tier)),
                        cached_tokens_[tier] / prompt_tokens_);
  }
  if (!prediction_errors_.empty()) {
    const auto median = prediction_errors_.begin() + std::ssize(prediction_errors_) / 2;
    std::ranges::nth_element(prediction_errors_, median);
    extras.emplace_back("ttft_prediction_error", *median);
  }
  return extras;
}

}  // namespace rekindle
