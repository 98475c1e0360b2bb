#include "agent/cache/tiers/tier_planner.h"

#include <algorithm>
#include <utility>

#include "core/base/status.h"

namespace rekindle {

TierPlanner::TierPlanner(const CacheLimits& limits)
    : limits_(limits),
      model_(kNodeAnchors, limits.block_tokens),
      host_(NewPolicy(limits.disks == 0 && limits.shared_quota_bytes == 0)),
      slots_(limits.slots),
      nvme_(
          limits, [&] { return NewPolicy(limits.shared_quota_bytes == 0); }, plan_),
      remote_(limits, plan_) {}

std::unique_ptr<EvictionPolicy> TierPlanner::NewPolicy(bool is_last_tier) const {
  if (limits_.eviction == EvictionMode::kLru) return NewLruPolicy();
  return NewAdaptivePolicy(model_, now_, is_last_tier);
}

CallId TierPlanner::Lookup(std::vector<BlockKey> keys, absl::Time now,
                           std::optional<PeerPrefix> peer, std::string tenant) {
  const CallId id = AddCall(Call::Kind::kLookup, {}, now);
  CallOf(id).keys = std::move(keys);
  CallOf(id).tenant = std::move(tenant);
  if (peer) CallOf(id).peer = *std::move(peer);
  ProbeThenResume(id, CallOf(id).keys, now);
  return id;
}

CallId TierPlanner::Load(const BlockKey& key, absl::Time now, SourceHint where) {
  const CallId id = AddCall(Call::Kind::kLoad, key, now);
  Call& call = CallOf(id);
  call.expected = where.tier;
  call.peer.url = std::move(where.peer);
  call.try_shared = true;
  ProbeThenResume(id, {&key, 1}, now);
  return id;
}

CallId TierPlanner::Prefetch(const BlockKey& key, absl::Time now, absl::Time used) {
  const CallId id = AddCall(Call::Kind::kLoad, key, now);
  CallOf(id).try_shared = true;
  CallOf(id).used = used;
  ProbeThenResume(id, {&key, 1}, now);
  return id;
}

CallId TierPlanner::LoadLocal(const BlockKey& key, absl::Time now) {
  const CallId id = AddCall(Call::Kind::kLoad, key, now);
  if (NearestTier(key)) {
    Resume(id, now);
  } else {
    plan_.loads.push_back({id, std::nullopt});
    Close(id);
  }
  return id;
}

CallId TierPlanner::LoadOrRecall(const BlockKey& key, absl::Time now, absl::Time used) {
  const CallId id = AddCall(Call::Kind::kLoad, key, now);
  CallOf(id).try_device = true;
  CallOf(id).used = used;
  ProbeThenResume(id, {&key, 1}, now);
  return id;
}

void TierPlanner::RecallFinished(const BlockKey& key) {
  recalling_.erase(key);
  GiveUpOn(key, Tier::kDevice);
}

CallId TierPlanner::Store(const BlockKey& key, absl::Time now, bool to_disk) {
  const CallId id = AddCall(Call::Kind::kStore, key, now);
  const std::optional<int> slot = host_.Find(key);
  const auto recall = recalling_.find(key);
  const bool is_recalled = recall != recalling_.end();
  const bool wanted = limits_.host_tier || (to_disk && limits_.disks > 0) || is_recalled;
  if (limits_.slots > 0 && wanted && !slot && !nvme_.DiskOf(key) &&
      arriving_.try_emplace(key, is_recalled ? recall->second : now, kInDemandClass).second) {
    CallOf(id).to_disk = to_disk;
    remote_.CancelRead(key);
    waiting_stores_.push_back(id);
    return id;
  }
  // Another chance for a block that the disks refused or lost.
  const bool was_declined = slot && to_disk && std::exchange(slots_[*slot].declined, false);
  if (was_declined) Use(key, now, kInDemandClass);
  if (slot && slots_[*slot].ready && (was_declined || MayTakeSlotForStore()))
    QueueWrite(*slot, now);
  plan_.stores.push_back({id, std::nullopt});
  Close(id);
  return id;
}

ReuseUpdate TierPlanner::Touch(const PrefixUse& visit, absl::Time now) {
  now_ = now;
  const ReuseUpdate lesson = model_.Observe(visit, now);
  const int disk_blocks = nvme_.BlocksWorthWriting(lesson.forecast);
  for (int i = 0; i < std::ssize(visit.keys); ++i) {
    // A block always looks older than its parent.
    Use(visit.keys[i], now - absl::Nanoseconds(i), lesson.forecast.ClassOf(i));
    if (i >= disk_blocks || limits_.eviction == EvictionMode::kLru) continue;
    const std::optional<int> slot = host_.Find(visit.keys[i]);
    if (slot && std::exchange(slots_[*slot].declined, false)) Postpone(*slot);
  }
  return lesson;
}

void TierPlanner::Use(const BlockKey& key, absl::Time used, ReuseClass kind) {
  if (const std::optional<int> slot = host_.Find(key)) host_.Use(*slot, used, kind);
  if (const auto store = arriving_.find(key); store != arriving_.end())
    store->second = {used, kind};
  nvme_.Use(key, used, kind);
}

void TierPlanner::WriteToDisk(int slot, absl::Time now) {
  slots_[slot].declined = false;
  if (!slots_[slot].unwritten) SendToDisk(slot, now);
}

void TierPlanner::EndLoad(int slot) { Unpin(slot); }

void TierPlanner::EndStore(int slot, bool filled, absl::Time now) {
  const BlockKey key = host_.key(slot);
  --outbound_slots_;
  if (!filled) {
    Free(slot);
    ServeLoads(key);
    return;
  }
  MarkReady(slot);
  QueueWrite(slot, now);
  ServeLoads(key);
  Unpin(slot);
}

void TierPlanner::Found(JobId job, std::span<const StoredFile> files, absl::Time now) {
  nvme_.Found(job, files, now);
}

void TierPlanner::Finished(JobId job, std::optional<CacheFault> fault, absl::Time now) {
  nvme_.Finished(job, fault, now);
  ApplyOutcomes(now);
}

void TierPlanner::RemoteFinished(JobId job, RemoteResult result, absl::Time now) {
  remote_.Finished(job, std::move(result), now);
  ApplyOutcomes(now);
}

CachePlan TierPlanner::Plan(absl::Time now) {
  now_ = now;
  if (!first_plan_) first_plan_ = now;
  nvme_.Expire(now);
  remote_.Expire(now);
  ApplyOutcomes(now);
  ExpireCalls(now);
  absl::Time wake_at;
  do {
    wake_at = ExpireBlocks(now);
    nvme_.StartProbes(now);
    remote_.StartProbes(now);
    StartReads(now);
    const absl::Time patient_until = PaceWrites(now);
    GrantStores();
    if (!waiting_stores_.empty()) wake_at = std::min(wake_at, patient_until);
    wake_at = std::min(wake_at, RefuseStoresBehindListing(now));
    nvme_.StartBackgroundJobs(now);
  } while (ApplyOutcomes(now));

  plan_.wake_at = std::min({wake_at, nvme_.next_deadline(), remote_.next_deadline()});
  if (!calls_.empty()) plan_.wake_at = std::min(plan_.wake_at, calls_.front().deadline);
  return std::exchange(plan_, {});
}

int64_t TierPlanner::used_bytes(Tier tier) const {
  if (tier == Tier::kNvme) return nvme_.used_bytes();
  return tier == Tier::kHost && limits_.host_tier ? ready_slots_ * limits_.block_bytes : 0;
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
  add(host_);
  for (int disk = 0; disk < limits_.disks; ++disk) add(nvme_.blocks(disk));
  return files;
}

CallId TierPlanner::AddCall(Call::Kind kind, const BlockKey& key, absl::Time now) {
  calls_.push_back(
      {.kind = kind, .deadline = now + limits_.deadline, .key = key, .keys = {}, .used = now});
  return next_call_++;
}

void TierPlanner::Close(CallId id) {
  CallOf(id).kind = Call::Kind::kAnswered;
  for (; !calls_.empty() && calls_.front().kind == Call::Kind::kAnswered; calls_.pop_front()) {
    ++oldest_call_;
  }
}

// Until a disk has been listed, only the disk itself can say that it lacks a block.
void TierPlanner::ProbeThenResume(CallId id, std::span<const BlockKey> keys, absl::Time now) {
  if (!nvme_.all_listed()) {
    while (!keys.empty() && NearestTier(keys.front())) keys = keys.subspan(1);
    CallOf(id).probes = nvme_.QueueProbes(id, keys);
  }
  if (CallOf(id).probes == 0) Resume(id, now);
}

void TierPlanner::Resume(CallId id, absl::Time now) {
  if (CallOf(id).kind == Call::Kind::kLookup) {
    if (!ProbeShared(id, now)) AnswerLookup(id, now);
    return;
  }
  const BlockKey key = CallOf(id).key;
  waiting_loads_[key].push_back(id);
  ServeLoads(key);
}

bool TierPlanner::ProbeShared(CallId id, absl::Time now) {
  Call& call = CallOf(id);
  if (std::exchange(call.asked_shared, true) || !remote_.shared_usable()) return false;
  const auto lacking =
      std::ranges::find_if(call.keys, [&](const BlockKey& key) { return !NearestTier(key); });
  if (lacking == call.keys.end()) return false;
  call.shared_begin = call.shared_end = static_cast<int>(lacking - call.keys.begin());
  remote_.QueueProbe(id, {lacking, call.keys.end()}, now);
  return true;
}

void TierPlanner::AnswerLookup(CallId id, absl::Time now) {
  const Call call = std::move(CallOf(id));
  Close(id);
  const int peer_end = remote_.PeerUsable(call.peer.url) ? call.peer.blocks : 0;
  const int in_both = std::min(peer_end, call.shared_end) - call.shared_begin;
  const bool peer_first = in_both > 0 && remote_.PeerIsSooner(in_both, now);
  StoredPrefix prefix;
  for (int i = 0; i < std::ssize(call.keys); ++i) {
    std::optional<Tier> tier = NearestTier(call.keys[i]);
    const bool on_shared = i >= call.shared_begin && i < call.shared_end;
    if (!tier && i < peer_end && (peer_first || !on_shared)) tier = Tier::kPeer;
    if (!tier && on_shared) tier = Tier::kShared;
    if (!tier) break;
    prefix.tiers.push_back(*tier);
  }
  for (int i = 0; i < std::ssize(prefix.tiers); ++i) {
    Use(call.keys[i], now - absl::Nanoseconds(i), kInDemandClass);
  }
  prefix.disk_blocks = nvme_.BlocksWorthWriting(model_.Predict(call.keys, call.tenant));
  plan_.lookups.push_back({id, std::move(prefix)});
}

// Answers the loads that wait for `key`, unless its block is on its way or can be sent for.
void TierPlanner::ServeLoads(const BlockKey& key) {
  if (waiting_loads_.empty() || !waiting_loads_.contains(key)) return;
  const std::optional<int> slot = host_.Find(key);
  if (slot) {
    if (slots_[*slot].ready) AnswerLoads(key, slot, SlotTier(*slot));
  } else if (!arriving_.contains(key) && !SendFor(key)) {
    AnswerLoads(key, std::nullopt, Tier::kNvme);
  }
}

bool TierPlanner::SendFor(const BlockKey& key) {
  if (remote_.IsQueued(key) || recalling_.contains(key) || nvme_.QueueRead(key)) return true;
  for (const CallId id : waiting_loads_.at(key)) {
    const Call& call = CallOf(id);
    const bool from_shared = call.try_shared && remote_.shared_usable();
    if (remote_.PeerUsable(call.peer.url) && (call.expected != Tier::kShared || !from_shared)) {
      remote_.QueueRead(key, call.peer.url, call.expected == Tier::kPeer);
    } else if (from_shared) {
      remote_.QueueRead(key, RemoteReadQueue::kVolume, call.expected == Tier::kShared);
    } else if (call.try_device) {
      recalling_.emplace(key, call.used);
      plan_.recalls.push_back(key);
    } else {
      continue;
    }
    return true;
  }
  return false;
}

void TierPlanner::GiveUpOn(const BlockKey& key, Tier source) {
  const auto waiting = waiting_loads_.find(key);
  if (waiting == waiting_loads_.end()) return;
  for (const CallId id : waiting->second) {
    Call& call = CallOf(id);
    if (source == Tier::kDevice) call.try_device = false;
    if (source == Tier::kShared) call.try_shared = false;
    if (source == Tier::kPeer) call.peer.url.clear();
  }
  ServeLoads(key);
}

void TierPlanner::AnswerLoads(const BlockKey& key, std::optional<int> slot, Tier source) {
  const auto waiting = waiting_loads_.extract(key);
  if (waiting.empty()) return;
  for (const CallId id : waiting.mapped()) {
    if (slot) host_.Pin(*slot);
    plan_.loads.push_back({id, slot, source});
    Close(id);
  }
}

void TierPlanner::AnswerNextStore(std::optional<int> slot) {
  const CallId id = waiting_stores_.front();
  const BlockKey key = CallOf(id).key;
  waiting_stores_.pop_front();
  arriving_.erase(key);
  plan_.stores.push_back({id, slot});
  Close(id);
  ServeLoads(key);
}

void TierPlanner::ExpireCalls(absl::Time now) {
  while (!calls_.empty() && calls_.front().deadline <= now) {
    if (calls_.front().kind == Call::Kind::kLookup) {
      AnswerLookup(oldest_call_, now);
    } else if (calls_.front().kind == Call::Kind::kLoad) {
      ExpireLoad(oldest_call_, now);
    } else {
      RefuseWaitingStores();  // The later ones mostly continue the chains that are now cut.
    }
  }
}

void TierPlanner::RefuseWaitingStores() {
  while (!waiting_stores_.empty()) {
    plan_.errors.push_back({CacheFault::kFull, std::nullopt});
    AnswerNextStore(std::nullopt);
  }
}

void TierPlanner::ExpireLoad(CallId id, absl::Time now) {
  const BlockKey key = CallOf(id).key;
  plan_.loads.push_back({id, std::nullopt});
  Close(id);
  if (const std::optional<int> disk = nvme_.DiskOf(key)) {
    plan_.errors.push_back({CacheFault::kTimeout, disk});
  }
  const auto waiting = waiting_loads_.find(key);
  if (waiting == waiting_loads_.end()) return;  // It was still probing.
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
  for (std::optional<int> slot; (slot = host_.Oldest()) && host_.used(*slot) <= cutoff;) {
    Free(*slot);
  }
  return std::min(host_.OldestUse(), nvme_.DropUsedBy(cutoff)) + limits_.max_age;
}

// Listing millions of files can take minutes. A store that waited out its deadline meanwhile would
// hold an engine's block, and whatever the engine does after it, for nothing.
absl::Time TierPlanner::RefuseStoresBehindListing(absl::Time now) {
  if (waiting_stores_.empty() || !nvme_.writes_wait_for_listing()) return absl::InfiniteFuture();
  const absl::Time patient_until = first_plan_.value_or(now) + limits_.max_listing_wait;
  if (now < patient_until) return patient_until;
  RefuseWaitingStores();
  return absl::InfiniteFuture();
}

void TierPlanner::StartReads(absl::Time now) {
  while (const std::optional<NvmeQueue::Read> read = nvme_.NextRead()) {
    const std::optional<int> slot = TakeSlot(read->key, read->used, read->kind);
    if (!slot) return;
    nvme_.StartRead(*read, *slot, now);
  }
  while (const std::optional<BlockKey> key = remote_.NextRead()) {
    const std::optional<int> slot = TakeSlot(*key, LatestUse(*key).value_or(now));
    if (!slot) return;
    remote_.StartRead(*key, *slot, now);
  }
}

std::optional<absl::Time> TierPlanner::LatestUse(const BlockKey& key) {
  std::optional<absl::Time> used;
  if (const auto loads = waiting_loads_.find(key); loads != waiting_loads_.end()) {
    for (const CallId id : loads->second) used = std::max(used, std::optional(CallOf(id).used));
  }
  return used;
}

void TierPlanner::GrantStores() {
  while (!waiting_stores_.empty() && (disks_are_behind_ || MayTakeSlotForStore())) {
    const Call& store = CallOf(waiting_stores_.front());
    const auto [used, kind] = arriving_.at(store.key);
    const std::optional<int> slot = TakeSlot(store.key, used, kind);
    if (!slot) return;
    slots_[*slot].declined = !store.to_disk;
    ++outbound_slots_;
    AnswerNextStore(slot);
  }
}

bool TierPlanner::ApplyOutcomes(absl::Time now) {
  bool any = false;
  for (; const std::optional<NvmeQueue::Outcome> outcome = nvme_.TakeOutcome(); any = true) {
    Apply(*outcome, now);
  }
  for (; const std::optional<RemoteReadQueue::Outcome> outcome = remote_.TakeOutcome();
       any = true) {
    Apply(*outcome, now);
  }
  return any;
}

void TierPlanner::Apply(const NvmeQueue::Outcome& outcome, absl::Time now) {
  using enum NvmeQueue::Outcome::Kind;
  const int slot = outcome.slot;
  switch (outcome.kind) {
    case kProbed:
      if (IsOpen(outcome.call) && --CallOf(outcome.call).probes == 0) Resume(outcome.call, now);
      break;
    case kRead:
      MarkReady(slot);
      AnswerLoads(outcome.key, slot, Tier::kNvme);
      Unpin(slot);
      break;
    case kReadFailed:
      if (slot >= 0) Free(slot);
      ServeLoads(outcome.key);
      break;
    case kReadAbandoned:
      host_.Hide(slot);  // The block can be computed and stored anew while the disk hangs.
      ServeLoads(outcome.key);
      break;
    case kSlotReturned:
      Free(slot);
      break;
    case kWriteEnded:
      slots_[slot].unwritten = false;
      --outbound_slots_;
      nvme_.Use(host_.key(slot), host_.used(slot), host_.kind(slot));
      Unpin(slot);
      break;
  }
}

void TierPlanner::Apply(const RemoteReadQueue::Outcome& outcome, absl::Time now) {
  using enum RemoteReadQueue::Outcome::Kind;
  const int slot = outcome.slot;
  switch (outcome.kind) {
    case kProbed:
      if (!IsOpen(outcome.call)) break;
      CallOf(outcome.call).shared_end += outcome.held;
      AnswerLookup(outcome.call, now);
      break;
    case kRead:
      slots_[slot].fetched_from = outcome.source;
      MarkReady(slot);
      if (MayTakeSlotForStore()) {
        QueueWrite(slot, now);
      } else if (limits_.host_tier) {
        Postpone(slot);
      }
      AnswerLoads(outcome.key, slot, outcome.source);
      Unpin(slot);
      break;
    case kReadFailed:
      if (slot >= 0) Free(slot);
      GiveUpOn(outcome.key, outcome.source);
      break;
    case kReadAbandoned:
      host_.Hide(slot);
      GiveUpOn(outcome.key, outcome.source);
      break;
    case kSlotReturned:
      Free(slot);
      break;
  }
}

Tier TierPlanner::SlotTier(int slot) const {
  if (limits_.host_tier) return Tier::kHost;
  return slots_[slot].fetched_from.value_or(limits_.disks > 0 ? Tier::kNvme : Tier::kShared);
}

std::optional<Tier> TierPlanner::NearestTier(const BlockKey& key) const {
  const std::optional<int> slot = host_.Find(key);
  if (slot && slots_[*slot].ready) return SlotTier(*slot);
  if (nvme_.DiskOf(key)) return Tier::kNvme;
  return std::nullopt;
}

std::optional<int> TierPlanner::TakeSlot(const BlockKey& key, absl::Time used, ReuseClass kind) {
  if (host_.size() == limits_.slots) {
    const std::optional<int> victim = host_.Victim();
    if (!victim) return std::nullopt;
    Free(*victim);
  }
  return host_.Add(key, used, kind);
}

void TierPlanner::MarkReady(int slot) {
  REKINDLE_CHECK(!slots_[slot].ready);
  slots_[slot].ready = true;
  ++ready_slots_;
  if (limits_.host_tier) plan_.changes.push_back({host_.key(slot), Tier::kHost, true});
}

// However slowly a disk writes, its reads find slots.
bool TierPlanner::MayTakeSlotForStore() const {
  return outbound_slots_ < (limits_.slots + 1) / 2 || !nvme_.any_disk_answers();
}

// Stores wait out a burst, so that every block reaches a disk. But disks that cannot keep up must
// not hold the host tier, and the engines' blocks, to their pace. They then take all new blocks for
// a while and none for a while: a share of each conversation would be useless past its first gap.
absl::Time TierPlanner::PaceWrites(absl::Time now) {
  if (outbound_slots_ <= limits_.slots / 4) disks_are_behind_ = false;
  for (; !postponed_.empty() && outbound_slots_ <= limits_.slots / 8; postponed_.pop_front()) {
    const int slot = postponed_.front();
    slots_[slot].postponed = false;
    if (slots_[slot].ready) QueueWrite(slot, now);
  }
  if (!limits_.host_tier || waiting_stores_.empty()) return absl::InfiniteFuture();
  const absl::Time patient_until =
      CallOf(waiting_stores_.front()).deadline - limits_.deadline + limits_.max_write_wait;
  if (now < patient_until) return patient_until;
  if (!MayTakeSlotForStore()) disks_are_behind_ = true;
  return absl::InfiniteFuture();
}

void TierPlanner::QueueWrite(int slot, absl::Time now) {
  if (slots_[slot].unwritten || slots_[slot].declined) return;
  if (disks_are_behind_) return Postpone(slot);
  SendToDisk(slot, now);
}

void TierPlanner::SendToDisk(int slot, absl::Time now) {
  slots_[slot].unwritten = nvme_.QueueWrite(host_.key(slot), slot, host_.used(slot), now);
  if (!slots_[slot].unwritten) return;
  host_.Pin(slot);
  ++outbound_slots_;
}

void TierPlanner::Postpone(int slot) {
  if (!std::exchange(slots_[slot].postponed, true)) postponed_.push_back(slot);
}

void TierPlanner::Unpin(int slot) {
  host_.Unpin(slot);
  if (!limits_.host_tier && !host_.pinned(slot)) Free(slot);
}

void TierPlanner::Free(int slot) {
  if (slots_[slot].ready) {
    --ready_slots_;
    if (limits_.host_tier) plan_.changes.push_back({host_.key(slot), Tier::kHost, false});
  }
  slots_[slot] = {.postponed = slots_[slot].postponed};
  host_.Remove(slot);
}

}  // namespace rekindle
