#include "engine/scheduler/prefetch_manager.h"

#include <algorithm>
#include <utility>

namespace rekindle {
namespace {

// The most prefetches that may await a lookup.
constexpr size_t kMaxPrefetchLookups = 256;
// The number of requests at the head of the queue whose blocks are prefetched. A request is left
// out if this many of its size would fill more than half of the engine's share of the host tier.
constexpr int kPrefetchedRequests = 4;

}  // namespace

EngineJob* PrefetchManager::Find(RequestId id) {
  const auto found = jobs_.find(id);
  return found == jobs_.end() ? nullptr : &found->second;
}

bool PrefetchManager::has_room() const {
  return jobs_.size() - running_.prefetches().size() < kMaxPrefetchLookups;
}

void PrefetchManager::Add(EngineJob job) {
  const RequestId id = job.id;
  EngineJob& prefetch = jobs_.emplace(id, std::move(job)).first->second;
  if (!transfers_.LookUp(prefetch)) OnLookup(prefetch);
}

void PrefetchManager::OnLookup(EngineJob& prefetch) {
  const RequestDemand held = prefetch.kv.UpdateDemand();
  const int blocks = held.resume_point();
  prefetch.kv.prefix().Truncate(blocks);
  for (const Tier tier : kTiers) {
    prefetch.usage.cached_tokens[tier] = held.held_blocks[tier] * options_.block_tokens;
  }
  const bool engine_is_busy = !queue_.ready().empty() || running_.partial() != nullptr ||
                              transfers_.is_loading() || running_.free_slots() <= 0;
  if (blocks == 0 || engine_is_busy || !running_.Fits(prefetch.kv, prefetch.kv.tokens())) {
    return End(prefetch);
  }
  running_.AddPrefetch(prefetch);
}

bool PrefetchManager::EndFinished() {
  const size_t before = running_.prefetches().size();
  for (size_t i = before; i-- > 0;) {
    EngineJob& prefetch = *running_.prefetches()[i];
    if (prefetch.kv.loads_left() == 0 || !queue_.ready().empty()) End(prefetch);
  }
  return running_.prefetches().size() < before;
}

void PrefetchManager::End(EngineJob& prefetch) {
  const bool has_loaded = prefetch.kv.is_open() && prefetch.kv.loads_left() == 0;
  if (!has_loaded) transfers_.PrefetchToHost(prefetch.kv.prefix(), PrefetchSource::kApi);
  Drop(prefetch, Finished{FinishReason::kStop, prefetch.usage});
}

void PrefetchManager::Drop(EngineJob& prefetch, GenerateEvent event) {
  const RequestId id = prefetch.id;
  plan_.events.emplace_back(id, std::move(event));
  if (prefetch.kv.is_open()) running_.Remove(prefetch);
  tenants_.Leave(*prefetch.tenant);
  jobs_.erase(id);
}

void PrefetchManager::PrefetchForQueue(absl::Time now) {
  using enum Sequence::QueuePrefetch;
  const size_t count = std::min<size_t>(queue_.ready().size(), kPrefetchedRequests);
  for (const auto& [sequence, tenant] : queue_.ready().first(count)) {
    if (sequence->queue_prefetch != kUndecided) continue;
    sequence->queue_prefetch = kDeclined;
    const CachedPrefix& prefix = sequence->kv.prefix();
    const RequestDemand demand = sequence->DemandWith(prefix.FindDemand());
    int64_t stored = std::ssize(prefix.stored().tiers);
    for (const int pages : demand.checkpoint_pages.values) stored += pages;
    if (stored == 0 || stored * 2 * kPrefetchedRequests > options_.host_blocks) continue;
    // If some blocks are better computed than loaded, the choice is left until admission.
    const int blocks_to_compute =
        options_.restore_policy->BlocksToCompute(demand, running_.Rates(now), transfers_.links());
    if (blocks_to_compute > 0) continue;
    if (transfers_.PrefetchToHost(prefix, PrefetchSource::kQueue)) sequence->queue_prefetch = kSent;
  }
}

}  // namespace rekindle
