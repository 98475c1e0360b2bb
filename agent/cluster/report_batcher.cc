#include "agent/cluster/report_batcher.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

namespace rekindle {
namespace {

constexpr size_t kSnapshotBlocksPerReport = 16384;
constexpr absl::Duration kHitMemory = absl::Minutes(5);

bool IsBusy(const EngineLoad& load) { return load.running + load.waiting > 0; }

auto Availability(const EngineLoad& load) {
  return std::tuple(load.ready, load.evacuate, load.queue_full);
}

}  // namespace

bool ReportBatcher::Add(AgentReport report, absl::Time now) {
  bool urgent = false;
  EngineState* engine = nullptr;
  if (report.engine) {
    engine = &engines_[report.engine->index];
    urgent = Availability(engine->load) != Availability(report.engine->load);
    if (IsBusy(engine->load)) last_busy_ = now;
    engine->load = report.engine->load;
    pending_[report.engine->index].engine = report.engine;
  }
  if (report.links) pending_[std::nullopt].links = links_ = report.links;
  for (const BlockChange& change : report.changes) {
    const bool on_device = change.tier == Tier::kDevice;
    if (on_device && engine == nullptr) continue;
    Keys& keys = on_device ? engine->keys : below_device_[change.tier];
    if (change.held) {
      keys.insert(change.key.Short());
    } else {
      keys.erase(change.key.Short());
    }
    pending_[on_device ? std::optional(report.engine->index) : std::nullopt].changes.push_back(
        change);
  }
  return urgent;
}

double ReportBatcher::HitsAt(absl::Time now) const {
  return hits_ * std::exp(-absl::FDivDuration(now - hits_as_of_, kHitMemory));
}

void ReportBatcher::CountHits(int tokens, absl::Time now) {
  hits_ = HitsAt(now) + tokens;
  hits_as_of_ = now;
}

std::vector<AgentReport> ReportBatcher::TakeBatch() {
  std::vector<AgentReport> reports;
  for (auto& [engine, report] : std::exchange(pending_, {})) reports.push_back(std::move(report));
  return reports;
}

std::vector<AgentReport> ReportBatcher::Snapshot() const {
  std::vector<AgentReport> reports = {{.engine = {}, .changes = {}, .links = links_}};
  const auto list = [&](const Keys& keys, Tier tier, const std::optional<EngineReport>& engine) {
    size_t count = 0;
    for (const uint64_t key : keys) {
      if (count++ % kSnapshotBlocksPerReport == 0) reports.push_back({engine, {}, {}});
      reports.back().changes.push_back({cluster::KeyFromHalf(key), tier, true});
    }
  };
  for (const Tier tier : kTiers) list(below_device_[tier], tier, std::nullopt);
  for (const auto& [index, engine] : engines_) {
    EngineReport not_yet{index, engine.load};
    not_yet.load.ready = false;
    list(engine.keys, Tier::kDevice, not_yet);
  }
  for (const auto& [index, engine] : engines_) {
    reports.push_back({EngineReport{index, engine.load}, {}, {}});
  }
  return reports;
}

cluster::Activity ReportBatcher::ActivityAt(absl::Time now) const {
  cluster::Activity activity{now - last_busy_, 0, std::llround(HitsAt(now))};
  for (const auto& [index, engine] : engines_) {
    if (IsBusy(engine.load)) activity.idle = absl::ZeroDuration();
    activity.cached_blocks += std::ssize(engine.keys);
  }
  for (const Keys& keys : below_device_.values) {
    activity.cached_blocks = std::max<int64_t>(activity.cached_blocks, std::ssize(keys));
  }
  return activity;
}

}  // namespace rekindle
