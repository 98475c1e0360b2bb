#include "agent/cache/tiers/tier_planner.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "agent/cache/chain_pages.h"

namespace rekindle {

TierPlanner::TierPlanner(const CacheLimits& limits)
    : limits_(limits),
      calls_(limits.deadline),
      learner_(limits),
      host_(limits, learner_.NewPolicy(Tier::kHost), plan_),
      nvme_(
          limits, [&] { return learner_.NewPolicy(Tier::kNvme); }, plan_),
      remote_(limits, plan_),
      pacer_(limits, host_, nvme_),
      sources_(calls_, host_, nvme_, remote_, plan_),
      checkpoints_(limits, calls_, sources_, nvme_, remote_) {}

CallId TierPlanner::Lookup(std::vector<BlockKey> keys, absl::Time now,
                           std::optional<PeerPrefix> peer, std::string tenant) {
  const CallId id = calls_.Add(CacheCall::Kind::kLookup, {}, now);
  CacheCall& call = calls_[id];
  call.keys = std::move(keys);
  call.tenant = std::move(tenant);
  if (peer) call.peer = *std::move(peer);
  if (!limits_.shape.is_plain()) call.checkpoints = std::make_unique<CheckpointProgress>();
  ProbeThenResume(id, limits_.shape.full_pages > 0 ? call.keys : std::span<const BlockKey>(), now);
  return id;
}

CallId TierPlanner::Load(const BlockKey& key, absl::Time now, SourceHint where) {
  const CallId id = calls_.Add(CacheCall::Kind::kLoad, key, now);
  CacheCall& call = calls_[id];
  call.expected = where.tier;
  call.peer.url = std::move(where.peer);
  call.try_shared = true;
  ProbeThenResume(id, {&key, 1}, now);
  return id;
}

CallId TierPlanner::Prefetch(const BlockKey& key, absl::Time now, absl::Time used) {
  const CallId id = calls_.Add(CacheCall::Kind::kLoad, key, now);
  calls_[id].try_shared = true;
  calls_[id].used = used;
  ProbeThenResume(id, {&key, 1}, now);
  return id;
}

CallId TierPlanner::LoadLocal(const BlockKey& key, absl::Time now) {
  const CallId id = calls_.Add(CacheCall::Kind::kLoad, key, now);
  if (NearestTier(key)) {
    Resume(id, now);
  } else {
    plan_.loads.push_back({id, std::nullopt});
    calls_.Close(id);
  }
  return id;
}

CallId TierPlanner::LoadOrRecall(const BlockKey& key, absl::Time now, absl::Time used) {
  const CallId id = calls_.Add(CacheCall::Kind::kLoad, key, now);
  calls_[id].try_device = true;
  calls_[id].used = used;
  ProbeThenResume(id, {&key, 1}, now);
  return id;
}

void TierPlanner::RecallFinished(const BlockKey& key) {
  sources_.EndRecall(key);
  TryNextSource(key, Tier::kDevice);
}

CallId TierPlanner::Store(const BlockKey& key, absl::Time now, bool to_disk) {
  const CallId id = calls_.Add(CacheCall::Kind::kStore, key, now);
  if (!to_disk) learner_.OnSkippedWrite(key, now);
  const std::optional<int> slot = host_.Find(key);
  const std::optional<absl::Time> recalled = sources_.RecalledUse(key);
  // Without a host tier, a block is taken only to pass it on to a disk or to whoever recalled it.
  const bool wanted = limits_.host_tier || (to_disk && limits_.disks > 0) || recalled.has_value();
  if (limits_.slots > 0 && wanted && !slot && !nvme_.DiskOf(key) &&
      arrivals_.try_emplace(key, Arrival{recalled.value_or(now)}).second) {
    calls_[id].to_disk = to_disk;
    remote_.CancelRead(key);
    waiting_stores_.push_back(id);
    return id;
  }
  // The store is refused. But host memory may hold the block while no disk does, because its write
  // was declined (see NvmeWritePacer) or the disks refused or lost it. This is then another chance
  // to write it.
  const bool was_declined = slot && to_disk && pacer_.Reconsider(*slot);
  // Adaptive eviction may have kept the block from long ago, and must not drop it now, when LRU
  // would store it anew.
  if (was_declined || limits_.eviction == EvictionMode::kAdaptive) Use(key, now, kInDemandClass);
  if (slot && host_.ready(*slot) && (was_declined || pacer_.has_room())) pacer_.Write(*slot, now);
  plan_.stores.push_back({id, std::nullopt});
  calls_.Close(id);
  return id;
}

ReuseUpdate TierPlanner::Touch(const PrefixUse& use, absl::Time now) {
  const ReuseUpdate update = learner_.Observe(use, now);
  const int disk_blocks =
      learner_.BlocksToWrite(use.keys, nvme_.BlocksWorthWriting(update.forecast));
  ForEachChainPage(limits_, use.keys, use.checkpoints, [&](const PlacedPage& page) {
    // Each page looks a little older than the one before it, so a chain is evicted from its end.
    Use(page.key, now - absl::Nanoseconds(page.place), update.forecast.ClassOf(page.last_block));
    if (page.last_block >= disk_blocks || limits_.eviction == EvictionMode::kLru) return;
    // A block that was declined when its request began may seem worth a write now that it has
    // ended.
    const std::optional<int> slot = host_.Find(page.key);
    if (slot && pacer_.Reconsider(*slot)) pacer_.Postpone(*slot);
  });
  return update;
}

void TierPlanner::Demote(const BlockKey& key) {
  learner_.OnDemote(key);
  host_.Demote(key);
  nvme_.Demote(key);
}

void TierPlanner::Use(const BlockKey& key, absl::Time used, ReuseClass kind) {
  host_.Use(key, used, kind);
  if (const auto arrival = arrivals_.find(key); arrival != arrivals_.end()) {
    arrival->second = {used, kind};
  }
  nvme_.Use(key, used, kind);
}

void TierPlanner::EndStore(int slot, bool filled, absl::Time now) {
  const BlockKey key = host_.blocks().key(slot);
  pacer_.EndStore();
  if (!filled) {
    host_.Free(slot);
    ServeLoads(key);
    return;
  }
  host_.MarkReady(slot);
  pacer_.Write(slot, now);
  ServeLoads(key);
  host_.Unpin(slot);
}

void TierPlanner::DiskFound(JobId job, std::span<const StoredFile> files, absl::Time now) {
  nvme_.Found(job, files, now);
}

void TierPlanner::DiskFinished(JobId job, std::optional<CacheFault> fault, absl::Time now) {
  nvme_.Finished(job, fault, now);
  ApplyOutcomes(now);
}

void TierPlanner::RemoteFinished(JobId job, RemoteResult result, absl::Time now) {
  remote_.Finished(job, std::move(result), now);
  ApplyOutcomes(now);
}

CachePlan TierPlanner::Plan(absl::Time now) {
  learner_.SetTime(now);
  if (!first_plan_) first_plan_ = now;
  nvme_.Expire(now);
  remote_.Expire(now);
  ApplyOutcomes(now);
  ExpireCalls(now);
  absl::Time wake_at;
  // A round may drop queued writes, which frees their slots for another round.
  do {
    wake_at = ExpireBlocks(now);
    nvme_.StartProbes(now);
    remote_.StartProbes(now);
    StartReads(now);
    pacer_.ResumeWrites(now);
    wake_at = std::min(wake_at, ServeStores(now));
    nvme_.StartBackgroundJobs(now);
  } while (ApplyOutcomes(now));

  plan_.wake_at =
      std::min({wake_at, nvme_.next_deadline(), remote_.next_deadline(), calls_.next_deadline()});
  return std::exchange(plan_, {});
}

int64_t TierPlanner::used_bytes(Tier tier) const {
  if (tier == Tier::kNvme) return nvme_.used_bytes();
  return tier == Tier::kHost ? host_.used_bytes() : 0;
}

PerTier<Link> TierPlanner::links(absl::Time now) const {
  PerTier<Link> links;
  links[Tier::kNvme] = nvme_.link(now);
  for (const Tier tier : {Tier::kShared, Tier::kPeer}) links[tier] = remote_.link(tier, now);
  return links;
}

std::vector<StoredFile> TierPlanner::Contents() const {
  std::vector<StoredFile> files;
  const auto add = [&](const BlockTable& table) {
    table.ForEach(
        [&](int block) { files.push_back({.key = table.key(block), .used = table.used(block)}); });
  };
  add(host_.blocks());
  for (int disk = 0; disk < limits_.disks; ++disk) add(nvme_.blocks(disk));
  return files;
}

// Until a disk has been listed, only the disk itself can say that it lacks a block.
void TierPlanner::ProbeThenResume(CallId id, std::span<const BlockKey> keys, absl::Time now) {
  if (!nvme_.all_listed()) {
    while (!keys.empty() && NearestTier(keys.front())) keys = keys.subspan(1);
    calls_[id].probes = nvme_.QueueProbes(id, keys);
  }
  if (calls_[id].probes == 0) Resume(id, now);
}

void TierPlanner::Resume(CallId id, absl::Time now) {
  if (calls_[id].kind == CacheCall::Kind::kLookup) {
    const bool waits = (limits_.shape.full_pages > 0 && sources_.ProbeShared(id, now)) ||
                       (!limits_.shape.is_plain() && checkpoints_.Probe(id, now));
    if (!waits) AnswerLookup(id, now);
    return;
  }
  const BlockKey key = calls_[id].key;
  waiting_loads_[key].push_back(id);
  ServeLoads(key);
}

void TierPlanner::AnswerLookup(CallId id, absl::Time now) {
  const CacheCall call = std::move(calls_[id]);
  calls_.Close(id);
  learner_.OnLookup(call.keys, now);
  StoredPrefix prefix;
  if (limits_.shape.full_pages > 0) prefix.tiers = sources_.Locate(call, now);
  int point = 0;
  if (!limits_.shape.is_plain()) {
    prefix.checkpoints = checkpoints_.Locate(call);
    point = checkpoints_.LatestPoint(prefix, static_cast<int>(call.keys.size()));
  }
  const auto run = std::span(call.keys).first(std::max<size_t>(prefix.tiers.size(), point));
  ForEachChainPage(limits_, run, {&point, 1}, [&](const PlacedPage& page) {
    Use(page.key, now - absl::Nanoseconds(page.place), kInDemandClass);
  });
  const ReuseForecast forecast = learner_.Predict(call.keys, call.tenant, now);
  prefix.disk_blocks = learner_.BlocksToWrite(call.keys, nvme_.BlocksWorthWriting(forecast));
  plan_.lookups.push_back({id, std::move(prefix)});
}

void TierPlanner::ServeLoads(const BlockKey& key) {
  if (waiting_loads_.empty()) return;
  const auto waiting = waiting_loads_.find(key);
  if (waiting == waiting_loads_.end()) return;
  if (const std::optional<int> slot = host_.Find(key)) {
    if (host_.ready(*slot)) AnswerLoads(key, slot, host_.TierOf(*slot));
  } else if (!arrivals_.contains(key) && !sources_.Fetch(key, waiting->second)) {
    AnswerLoads(key, std::nullopt, Tier::kNvme);
  }
}

void TierPlanner::TryNextSource(const BlockKey& key, Tier failed) {
  const auto waiting = waiting_loads_.find(key);
  if (waiting == waiting_loads_.end()) return;
  sources_.RuleOut(failed, waiting->second);
  ServeLoads(key);
}

void TierPlanner::AnswerLoads(const BlockKey& key, std::optional<int> slot, Tier source) {
  const auto waiting = waiting_loads_.extract(key);
  if (waiting.empty()) return;
  for (const CallId id : waiting.mapped()) {
    if (slot) host_.Pin(*slot);
    plan_.loads.push_back({id, slot, source});
    calls_.Close(id);
  }
}

void TierPlanner::StartReads(absl::Time now) {
  while (const std::optional<NvmeQueue::Read> read = nvme_.NextRead()) {
    const std::optional<int> slot = host_.Take(read->key, read->used, read->kind);
    if (!slot) return;
    pacer_.BeginRead(*slot);
    nvme_.StartRead(*read, *slot, now);
  }
  while (const std::optional<BlockKey> key = remote_.NextRead()) {
    const std::optional<int> slot = host_.Take(*key, LatestUse(*key).value_or(now), kInDemandClass);
    if (!slot) return;
    pacer_.BeginRead(*slot);
    remote_.StartRead(*key, *slot, now);
  }
}

std::optional<absl::Time> TierPlanner::LatestUse(const BlockKey& key) const {
  std::optional<absl::Time> used;
  if (const auto loads = waiting_loads_.find(key); loads != waiting_loads_.end()) {
    for (const CallId id : loads->second) used = std::max(used, std::optional(calls_[id].used));
  }
  return used;
}

absl::Time TierPlanner::ServeStores(absl::Time now) {
  if (waiting_stores_.empty()) return absl::InfiniteFuture();
  const absl::Time wake_at = pacer_.CheckStoreWait(calls_.StartOf(waiting_stores_.front()), now);
  while (!waiting_stores_.empty() && pacer_.admits_store()) {
    const CacheCall& store = calls_[waiting_stores_.front()];
    const Arrival& arrival = arrivals_.at(store.key);
    const std::optional<int> slot = host_.Take(store.key, arrival.used, arrival.kind);
    if (!slot) break;
    pacer_.BeginStore(*slot, store.to_disk);
    AnswerNextStore(slot);
  }
  if (waiting_stores_.empty()) return absl::InfiniteFuture();
  if (!nvme_.writes_wait_for_listing()) return wake_at;

  // Listing millions of files can take minutes. A store that waited out its deadline meanwhile
  // would hold up an engine's block, and whatever the engine does after it, for nothing.
  const absl::Time refuse_at = first_plan_.value_or(now) + limits_.max_listing_wait;
  if (now < refuse_at) return std::min(wake_at, refuse_at);
  RefuseWaitingStores();
  return wake_at;
}

void TierPlanner::AnswerNextStore(std::optional<int> slot) {
  const CallId id = waiting_stores_.front();
  const BlockKey key = calls_[id].key;
  waiting_stores_.pop_front();
  arrivals_.erase(key);
  plan_.stores.push_back({id, slot});
  calls_.Close(id);
  ServeLoads(key);
}

void TierPlanner::RefuseWaitingStores() {
  while (!waiting_stores_.empty()) {
    plan_.errors.push_back({CacheFault::kFull, std::nullopt});
    AnswerNextStore(std::nullopt);
  }
}

void TierPlanner::ExpireCalls(absl::Time now) {
  while (const std::optional<CallId> id = calls_.Overdue(now)) {
    if (calls_[*id].kind == CacheCall::Kind::kLookup) {
      AnswerLookup(*id, now);
    } else if (calls_[*id].kind == CacheCall::Kind::kLoad) {
      ExpireLoad(*id, now);
    } else {
      // The later stores mostly continue the chain that loses a block here, so they go too.
      RefuseWaitingStores();
    }
  }
}

void TierPlanner::ExpireLoad(CallId id, absl::Time now) {
  const BlockKey key = calls_[id].key;
  plan_.loads.push_back({id, std::nullopt});
  calls_.Close(id);
  if (const std::optional<int> disk = nvme_.DiskOf(key)) {
    plan_.errors.push_back({CacheFault::kTimeout, disk});
  }
  const auto waiting = waiting_loads_.find(key);
  if (waiting == waiting_loads_.end()) return;  // The load was still waiting for a probe.
  auto& loads = waiting->second;
  loads.erase(std::remove(loads.begin(), loads.end(), id), loads.end());
  if (!loads.empty()) return;
  waiting_loads_.erase(waiting);
  nvme_.CancelRead(key);
  remote_.ExpireRead(key, now);
}

absl::Time TierPlanner::ExpireBlocks(absl::Time now) {
  if (limits_.max_age == absl::InfiniteDuration()) return absl::InfiniteFuture();
  const absl::Time cutoff = now - limits_.max_age;
  const absl::Time oldest_on_host = host_.EvictUsedBy(cutoff);
  return std::min(oldest_on_host, nvme_.EvictUsedBy(cutoff)) + limits_.max_age;
}

bool TierPlanner::ApplyOutcomes(absl::Time now) {
  bool any = false;
  for (; const auto outcome = nvme_.TakeOutcome(); any = true) Apply(*outcome, now);
  for (; const auto outcome = remote_.TakeOutcome(); any = true) Apply(*outcome, now);
  return any;
}

void TierPlanner::Apply(const NvmeQueue::Outcome& outcome, absl::Time now) {
  using enum NvmeQueue::Outcome::Kind;
  const int slot = outcome.slot;
  switch (outcome.kind) {
    case kProbed:
      if (!calls_.IsOpen(outcome.call)) break;
      if (--calls_[outcome.call].probes == 0) Resume(outcome.call, now);
      break;
    case kRead:
      host_.MarkReady(slot);
      AnswerLoads(outcome.key, slot, Tier::kNvme);
      host_.Unpin(slot);
      break;
    case kReadFailed:
      if (slot >= 0) host_.Free(slot);
      ServeLoads(outcome.key);
      break;
    case kReadAbandoned:
      host_.Abandon(slot);
      ServeLoads(outcome.key);
      break;
    case kSlotReturned:
      host_.Free(slot);
      break;
    case kWriteEnded:
      pacer_.EndWrite(slot);
      break;
  }
}

void TierPlanner::Apply(const RemoteReadQueue::Outcome& outcome, absl::Time now) {
  using enum RemoteReadQueue::Outcome::Kind;
  const int slot = outcome.slot;
  switch (outcome.kind) {
    case kProbed:
      if (!calls_.IsOpen(outcome.call)) break;
      calls_[outcome.call].shared_end += outcome.held;
      if (!outcome.found.empty()) calls_[outcome.call].checkpoints->on_shared = outcome.found;
      Resume(outcome.call, now);
      break;
    case kRead:
      host_.MarkReady(slot, outcome.source);
      // The node keeps a copy on disk, unless that would take the slots that further reads need.
      if (pacer_.has_room()) {
        pacer_.Write(slot, now);
      } else if (limits_.host_tier) {
        pacer_.Postpone(slot);
      }
      AnswerLoads(outcome.key, slot, outcome.source);
      host_.Unpin(slot);
      break;
    case kReadFailed:
      if (slot >= 0) host_.Free(slot);
      TryNextSource(outcome.key, outcome.source);
      break;
    case kReadAbandoned:
      host_.Abandon(slot);
      TryNextSource(outcome.key, outcome.source);
      break;
    case kSlotReturned:
      host_.Free(slot);
      break;
  }
}

}  // namespace rekindle
