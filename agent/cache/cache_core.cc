#include "agent/cache/cache_core.h"

#include <algorithm>
#include <utility>

#include "agent/cache/chain_pages.h"

namespace rekindle {

CacheCore::CacheCore(const CacheLimits& limits, const PredictionSources& predictions,
                     absl::Duration lease_time)
    : limits_(limits),
      tiers_(limits),
      prefetcher_(limits, predictions, tiers_),
      history_(limits),
      devices_(limits.shape),
      saver_(limits, tiers_) {
  if (limits.shared_quota_bytes > 0) writer_.emplace(limits, lease_time, tiers_);
}

CallId CacheCore::Lookup(std::vector<BlockKey> keys, std::string tenant,
                         std::optional<PeerPrefix> peer, absl::Time now) {
  return tiers_.Lookup(std::move(keys), now, std::move(peer), std::move(tenant));
}

CallId CacheCore::Load(const BlockKey& key, SourceHint where, absl::Time now) {
  const CallId call = tiers_.Load(key, now, std::move(where));
  prefetcher_.OnLoad(key);
  return call;
}

CallId CacheCore::Store(const BlockKey& key, bool to_disk, absl::Time now) {
  if (can_save() && devices_.Offer(key) && saving_) SaveNew(key, now);
  return tiers_.Store(key, now, to_disk);
}

void CacheCore::Touch(const PrefixUse& use, absl::Time now) {
  const ReuseUpdate update = tiers_.Touch(use, now);
  prefetcher_.OnPrefixUse(use, update, now);
  const CheckpointHistory::Update history = DemoteSuperseded(use, update.forecast);
  if (can_save()) {
    // The tiers give each page the same time.
    const auto touch = [&](const PlacedPage& page) {
      devices_.Touch(page.key, now - absl::Nanoseconds(page.place));
    };
    ForEachStoredPage(limits_, use.keys, use.checkpoints, history.previous_point, touch);
  }
  if (!writer_) return;
  const Backdating backdating = writer_->Backdate(use, update.forecast, now);
  writer_->Add(use.keys, backdating, now, use.checkpoints, history);
}

CheckpointHistory::Update CacheCore::DemoteSuperseded(const PrefixUse& use,
                                                      const ReuseForecast& forecast) {
  if (limits_.shape.is_plain()) return {};
  CheckpointHistory::Update update = history_.Observe(use);
  for (const GroupBlock of : update.superseded) {
    if (of.block < forecast.shared_blocks) continue;
    for (int page = 0; page < limits_.shape.pages(of.group); ++page) {
      tiers_.Demote(PageKey(limits_.shape, of, use.keys[of.block], page, limits_.block_tokens));
    }
  }
  return update;
}

void CacheCore::Prefetch(PrefetchSource source, std::vector<BlockKey> keys, absl::Time now) {
  prefetcher_.Request(source, std::move(keys), now);
}

void CacheCore::OnDevice(std::span<const BlockChange> changes, absl::Time now) {
  prefetcher_.OnDevice(changes, now);
  if (can_save()) devices_.Apply(changes, now);
  if (!saving_) return;
  for (const BlockChange& change : changes) {
    if (change.held && devices_.IsWorthSaving(change.key)) SaveNew(change.key, now);
  }
}

void CacheCore::SaveNew(const BlockKey& key, absl::Time now) {
  saver_.SaveNew({.key = key, .used = now});
  if (writer_) writer_->SaveNew({.key = key, .used = now});
}

void CacheCore::DiskFound(JobId job, std::span<const StoredFile> files, absl::Time now) {
  tiers_.DiskFound(job, files, now);
}

void CacheCore::DiskFinished(JobId job, std::optional<CacheFault> fault, absl::Time now) {
  tiers_.DiskFinished(job, fault, now);
}

void CacheCore::RemoteFinished(JobId job, RemoteResult result, absl::Time now) {
  tiers_.RemoteFinished(job, std::move(result), now);
}

void CacheCore::SharedFinished(JobId job, SharedResult result, absl::Time now) {
  shared_writer()->Finished(job, std::move(result), now);
}

void CacheCore::BeginSaving(absl::Time now) {
  if (!can_save()) return;
  saving_ = true;
  const std::vector<StoredFile> files =
      devices_.InSavingOrder(tiers_.Contents(), now - limits_.max_age);
  saver_.SaveAll(files);
  if (writer_) writer_->SaveAll(files);
}

// The shared writer, the prefetcher and the saver get their blocks by loading them from the tiers.
// They plan first, so that the tiers' plan already acts on those loads.
CorePlan CacheCore::Plan(absl::Time now, const ExpectedLoads& expected) {
  SharedPlan shared = writer_ ? writer_->Plan(now) : SharedPlan();
  const absl::Time prefetcher_wakes_at = PlanPrefetches(now, expected);
  saver_.Plan(now);
  CorePlan plan = {tiers_.Plan(now), std::move(shared.jobs)};
  plan.remote_errors.insert(plan.remote_errors.begin(), shared.errors.begin(), shared.errors.end());
  plan.wake_at = std::min({plan.wake_at, shared.wake_at, prefetcher_wakes_at});
  const size_t own_loads =
      std::erase_if(plan.loads, [&](const SlotAnswer& load) { return TakeOwnLoad(load, now); });
  plan.plan_again = own_loads > 0 || saver_.wants_plan();
  return plan;
}

absl::Time CacheCore::PlanPrefetches(absl::Time now, const ExpectedLoads& expected) {
  const PrefetchPlan plan = prefetcher_.Plan([&] { return expected.AddTo(links(now)); }, now);
  for (const int slot : plan.ended) tiers_.EndLoad(slot);
  for (const BlockKey& key : plan.loads) {
    prefetch_loads_[tiers_.Prefetch(key, now, prefetcher_.LastUse(key))] = key;
  }
  return plan.wake_at;
}

bool CacheCore::TakeOwnLoad(const SlotAnswer& answer, absl::Time now) {
  if (const auto prefetch = prefetch_loads_.extract(answer.call)) {
    prefetcher_.Fetched(prefetch.mapped(), answer.slot);
    return true;
  }
  return saver_.TakeLoad(answer, now) || (writer_ && writer_->TakeLoad(answer));
}

}  // namespace rekindle
