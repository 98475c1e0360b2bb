#include "engine/scheduler/transfer_manager.h"

#include <algorithm>
#include <utility>

#include "engine/scheduler/tenant_shares.h"

namespace rekindle {

Link TransferManager::host_link() const {
  Link link = host_link_;
  link.queued_bytes += unsent_loads_ * options_.block_bytes;
  return link;
}

std::optional<StoreLookup> TransferManager::BeginLookup(const EngineJob& job) {
  const std::span<const BlockKey> keys = job.kv.prefix().LookupKeys();
  if (!options_.has_store || keys.empty()) return std::nullopt;
  ++lookups_in_flight_;
  return StoreLookup{job.id, {keys.begin(), keys.end()}, job.peer, job.tenant->name};
}

bool TransferManager::LookUp(const EngineJob& job) {
  std::optional<StoreLookup> lookup = BeginLookup(job);
  if (!lookup) return false;
  plan_.lookups.push_back(*std::move(lookup));
  return true;
}

bool TransferManager::LookUpAfterStores(const EngineJob& job) {
  std::optional<StoreLookup> lookup = BeginLookup(job);
  if (!lookup) return false;
  deferred_.push_back({last_id_, *std::move(lookup)});
  SendDeferred();
  return true;
}

void TransferManager::TouchAfterStores(PrefixUse use) {
  if (!options_.has_store) return;
  deferred_.push_back({last_id_, std::move(use)});
  SendDeferred();
}

void TransferManager::SendDeferred() {
  for (; !deferred_.empty(); deferred_.pop_front()) {
    Deferred& next = deferred_.front();
    if (!stores_.empty() && stores_.begin()->first <= next.after) return;
    if (PrefixUse* use = std::get_if<PrefixUse>(&next.call)) {
      plan_.touches.push_back(std::move(*use));
    } else {
      plan_.lookups.push_back(std::get<StoreLookup>(std::move(next.call)));
    }
  }
}

void TransferManager::CountUnsent(Tier tier, int change) {
  unsent_loads_ += change;
  plan_.expected_loads[tier] += change;
}

void TransferManager::QueueLoads(EngineJob& job, int window) {
  if (job.kv.loads_left() == 0) return;
  const PerTier<int> loads = job.kv.UnsentLoads();
  for (const Tier tier : kTiers) {
    CountUnsent(tier, loads[tier]);
    // The next request that this plan admits must see the backlog when it weighs its own loads.
    if (tier != Tier::kHost) links_[tier].queued_bytes += loads[tier] * options_.block_bytes;
  }
  ++loading_jobs_;
  queued_.push_back({&job, window});
}

void TransferManager::CancelLoads(const EngineJob& job) {
  if (job.kv.loads_left() > 0) --loading_jobs_;
  Dequeue(job);
}

void TransferManager::Dequeue(const EngineJob& job) {
  if (std::erase_if(queued_, [&](const QueuedJob& one) { return one.job == &job; }) == 0) return;
  const PerTier<int> loads = job.kv.UnsentLoads();
  for (const Tier tier : kTiers) CountUnsent(tier, -loads[tier]);
}

void TransferManager::SendLoads() {
  std::erase_if(queued_, [this](const QueuedJob& queued) { return SendLoadsOf(queued); });
}

bool TransferManager::SendLoadsOf(const QueuedJob& queued) {
  EngineJob& job = *queued.job;
  while (const std::optional<Tier> tier = job.kv.NextLoadTier()) {
    if (loads_in_flight_[*tier] >= queued.window) return false;
    ++loads_in_flight_[*tier];
    CountUnsent(*tier, -1);
    const TransferId id = ++last_id_;
    SequenceKv::PageLoad load = job.kv.BeginLoad(id);
    SourceHint hint = {*tier};
    if (job.peer && load.of.block < job.peer->blocks) hint.peer = job.peer->url;
    plan_.loads.push_back({id, load.key, load.block.id(), std::move(hint)});
    loads_.emplace_hint(loads_.end(), id, ActiveLoad{job.id, std::move(load)});
  }
  return job.kv.missing_blocks() == 0;
}

void TransferManager::EndLoad(TransferId id, std::optional<Tier> source, EngineJob* owner) {
  SequenceKv::PageLoad load = std::move(loads_.extract(id).mapped().page);
  --loads_in_flight_[load.tier];
  if (source) pool_.Publish(load.key, load.block, {load.of.group, load.page});
  if (owner == nullptr || !owner->kv.EndLoad(id, load, source)) return;
  if (!source && owner->kv.must_start_again()) {
    Dequeue(*owner);
    owner->kv.DropUnsentLoads();
  }
  if (owner->kv.loads_left() == 0) --loading_jobs_;
}

bool TransferManager::PrefetchToHost(const CachedPrefix& prefix, PrefetchSource source) {
  HostPrefetch prefetch = {source, {}};
  prefix.ForEachStoredPage([&](const BlockKey& key, Tier tier) {
    if (tier != Tier::kNvme && tier != Tier::kShared) return;
    prefetch.keys.push_back(key);
    links_[tier].queued_bytes += options_.block_bytes;
  });
  if (prefetch.keys.empty()) return false;
  plan_.prefetches.push_back(std::move(prefetch));
  return true;
}

void TransferManager::Store(const BlockKey& key, BlockPin block, bool to_disk) {
  if (!options_.has_store) return;
  plan_.stores.push_back({++last_id_, key, block.id(), {}, to_disk, pool_.KindOf(block)});
  stores_.emplace(last_id_, std::move(block));
}

void TransferManager::EndStore(TransferId id) {
  REKINDLE_CHECK(stores_.erase(id) == 1);
  SendDeferred();
}

void TransferManager::ForEachPin(absl::FunctionRef<void(const BlockPin&)> visit) const {
  for (const auto& [id, load] : loads_) visit(load.page.block);
  for (const auto& [id, block] : stores_) visit(block);
}

bool TransferManager::WillFreeBlock(absl::FunctionRef<bool(RequestId)> is_running) const {
  return std::ranges::any_of(stores_, [](const auto& store) { return store.second.is_last(); }) ||
         std::ranges::any_of(loads_,
                             [&](const auto& load) { return !is_running(load.second.job); });
}

}  // namespace rekindle
