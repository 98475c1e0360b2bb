#include "agent/cache/tiers/host_slots.h"

#include <algorithm>

#include "core/base/status.h"

namespace rekindle {

Tier HostSlots::TierOf(int slot) const {
  if (limits_.host_tier) return Tier::kHost;
  return slots_[slot].remote_source.value_or(limits_.disks > 0 ? Tier::kNvme : Tier::kShared);
}

std::optional<int> HostSlots::Take(const BlockKey& key, absl::Time used, ReuseClass kind) {
  if (blocks_.size() == limits_.slots) {
    const std::optional<int> victim = blocks_.TakeVictim();
    if (!victim) return std::nullopt;
    Free(*victim);
  }
  return blocks_.Add(key, used, kind);
}

void HostSlots::MarkReady(int slot, std::optional<Tier> remote_source) {
  REKINDLE_CHECK(!ready(slot));
  slots_[slot] = {true, remote_source};
  ++ready_slots_;
  if (limits_.host_tier) plan_.changes.push_back({blocks_.key(slot), Tier::kHost, true});
}

void HostSlots::Free(int slot) {
  if (ready(slot)) {
    --ready_slots_;
    if (limits_.host_tier) plan_.changes.push_back({blocks_.key(slot), Tier::kHost, false});
  }
  slots_[slot] = {};
  blocks_.Remove(slot);
}

void HostSlots::Unpin(int slot) {
  blocks_.Unpin(slot);
  if (!limits_.host_tier && !blocks_.pinned(slot)) Free(slot);
}

void HostSlots::Demote(const BlockKey& key) {
  if (const std::optional<int> slot = Find(key)) {
    const absl::Time oldest = std::min(blocks_.used(*slot), blocks_.OldestUse());
    blocks_.Use(*slot, oldest - absl::Nanoseconds(1), blocks_.kind(*slot));
  }
}

absl::Time HostSlots::EvictUsedBy(absl::Time cutoff) {
  for (std::optional<int> slot; (slot = blocks_.Oldest()) && blocks_.used(*slot) <= cutoff;) {
    Free(*slot);
  }
  return blocks_.OldestUse();
}

}  // namespace rekindle
