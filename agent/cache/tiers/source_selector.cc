#include "agent/cache/tiers/source_selector.h"

#include <algorithm>
#include <utility>

namespace rekindle {

std::optional<Tier> SourceSelector::NearestTier(const BlockKey& key) const {
  const std::optional<int> slot = host_.Find(key);
  if (slot && host_.ready(*slot)) return host_.TierOf(*slot);
  if (nvme_.DiskOf(key)) return Tier::kNvme;
  return std::nullopt;
}

bool SourceSelector::ProbeShared(CallId lookup, absl::Time now) {
  CacheCall& call = calls_[lookup];
  if (std::exchange(call.asked_shared, true) || !remote_.shared_usable()) return false;
  const auto lacking =
      std::ranges::find_if(call.keys, [&](const BlockKey& key) { return !NearestTier(key); });
  if (lacking == call.keys.end()) return false;
  call.shared_begin = call.shared_end = static_cast<int>(lacking - call.keys.begin());
  remote_.QueueProbe(lookup, {lacking, call.keys.end()}, now);
  return true;
}

// Blocks that both the peer and the volume hold all come from whichever would deliver them sooner.
std::vector<Tier> SourceSelector::Locate(const CacheCall& lookup, absl::Time now) const {
  const int peer_end = remote_.PeerUsable(lookup.peer.url) ? lookup.peer.blocks : 0;
  const int in_both = std::min(peer_end, lookup.shared_end) - lookup.shared_begin;
  const bool peer_first = in_both > 0 && remote_.PeerIsSooner(in_both, now);
  std::vector<Tier> tiers;
  for (int i = 0; i < std::ssize(lookup.keys); ++i) {
    std::optional<Tier> tier = NearestTier(lookup.keys[i]);
    const bool on_shared = i >= lookup.shared_begin && i < lookup.shared_end;
    if (!tier && i < peer_end && (peer_first || !on_shared)) tier = Tier::kPeer;
    if (!tier && on_shared) tier = Tier::kShared;
    if (!tier) break;
    tiers.push_back(*tier);
  }
  return tiers;
}

bool SourceSelector::Fetch(const BlockKey& key, std::span<const CallId> loads) {
  if (remote_.IsQueued(key) || recalls_.contains(key) || nvme_.QueueRead(key)) return true;
  for (const CallId id : loads) {
    const CacheCall& call = calls_[id];
    const bool from_shared = call.try_shared && remote_.shared_usable();
    if (remote_.PeerUsable(call.peer.url) && (call.expected != Tier::kShared || !from_shared)) {
      remote_.QueueRead(key, call.peer.url, call.expected == Tier::kPeer);
    } else if (from_shared) {
      remote_.QueueRead(key, RemoteReadQueue::kVolume, call.expected == Tier::kShared);
    } else if (call.try_device) {
      recalls_.emplace(key, call.used);
      plan_.recalls.push_back(key);
    } else {
      continue;
    }
    return true;
  }
  return false;
}

void SourceSelector::RuleOut(Tier source, std::span<const CallId> loads) {
  for (const CallId id : loads) {
    CacheCall& call = calls_[id];
    if (source == Tier::kDevice) call.try_device = false;
    if (source == Tier::kShared) call.try_shared = false;
    if (source == Tier::kPeer) call.peer.url.clear();
  }
}

}  // namespace rekindle
