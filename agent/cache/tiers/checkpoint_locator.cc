#include "agent/cache/tiers/checkpoint_locator.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

namespace rekindle {
namespace {

constexpr std::array kCheckpointGroups = {CacheGroup::kWindow, CacheGroup::kState};

}  // namespace

bool CheckpointLocator::Probe(CallId lookup, absl::Time now) {
  const CacheCall& call = calls_[lookup];
  if (call.checkpoints->searched_shared || (nvme_.all_listed() && !remote_.shared_usable()))
    return false;
  const size_t most =
      limits_.shape.full_pages > 0 ? sources_.Locate(call, now).size() : call.keys.size();
  return most > 0 && (ProbeDisks(lookup, static_cast<int>(most)) ||
                      SearchShared(lookup, static_cast<int>(most), now));
}

// A conversation may have left thousands of pages in old checkpoints. So the disks are first asked
// for one page of each block, and then for the other pages of one checkpoint at a time.
bool CheckpointLocator::ProbeDisks(CallId lookup, int most) {
  if (nvme_.all_listed()) return false;
  CacheCall& call = calls_[lookup];
  std::vector<BlockKey> pages;
  if (!std::exchange(call.checkpoints->probed_first_pages, true)) {
    for (const CacheGroup group : kCheckpointGroups) {
      for (int block = 0; block < most && limits_.shape.pages(group) > 0; ++block) {
        const BlockKey key = KeyOf(call, {group, block}, 0);
        if (!sources_.NearestTier(key)) pages.push_back(key);
      }
    }
  }
  if (pages.empty()) pages = UnknownPages(call, most);
  call.probes = nvme_.QueueProbes(lookup, pages);
  return call.probes > 0;
}

std::vector<BlockKey> CheckpointLocator::UnknownPages(CacheCall& lookup, int most) const {
  const auto may_hold = [&](GroupBlock of) {
    return lookup.checkpoints->probed_blocks.contains(of)
               ? TierOnNode(lookup, of).has_value()
               : sources_.NearestTier(KeyOf(lookup, of, 0)).has_value();
  };
  const int point = ResumePoint(limits_.shape, most, may_hold, limits_.block_tokens);
  std::vector<BlockKey> pages;
  for (const GroupBlock of : CheckpointAt(limits_.shape, point, limits_.block_tokens)) {
    lookup.checkpoints->probed_blocks.insert(of);
    for (int page = 1; page < limits_.shape.pages(of.group); ++page) {
      const BlockKey key = KeyOf(lookup, of, page);
      if (!sources_.NearestTier(key)) pages.push_back(key);
    }
  }
  return pages;
}

bool CheckpointLocator::SearchShared(CallId lookup, int most, absl::Time now) {
  CacheCall& call = calls_[lookup];
  call.checkpoints->searched_shared = true;
  if (!remote_.shared_usable()) return false;
  std::set<GroupBlock> held;
  for (const auto& [of, tier] : Locate(call)) held.insert(held.end(), of);
  const auto holds = [&](GroupBlock of) { return held.contains(of); };
  if (ResumePoint(limits_.shape, most, holds, limits_.block_tokens) == most) return false;
  remote_.QueueSearch(lookup, {call.keys.begin(), call.keys.begin() + most}, std::move(held), now);
  return true;
}

std::optional<Tier> CheckpointLocator::TierOnNode(const CacheCall& lookup, GroupBlock of) const {
  std::optional<Tier> slowest;
  for (int page = 0; page < limits_.shape.pages(of.group); ++page) {
    const std::optional<Tier> tier = sources_.NearestTier(KeyOf(lookup, of, page));
    if (!tier) return std::nullopt;
    slowest = std::max(slowest, tier);
  }
  return slowest;
}

std::map<GroupBlock, Tier> CheckpointLocator::Locate(const CacheCall& lookup) const {
  std::map<GroupBlock, Tier> found;
  const int blocks = static_cast<int>(lookup.keys.size());
  for (const CacheGroup group : kCheckpointGroups) {
    for (int block = 0; block < blocks && limits_.shape.pages(group) > 0; ++block) {
      const GroupBlock of = {group, block};
      if (const auto tier = TierOnNode(lookup, of)) found.emplace_hint(found.end(), of, *tier);
    }
  }
  const PeerPrefix& peer = lookup.peer;
  if (peer.blocks > 0 && peer.blocks <= blocks && remote_.PeerUsable(peer.url)) {
    for (const GroupBlock of : CheckpointAt(limits_.shape, peer.blocks, limits_.block_tokens)) {
      found.emplace(of, Tier::kPeer);
    }
  }
  for (const GroupBlock of : lookup.checkpoints->on_shared) found.emplace(of, Tier::kShared);
  return found;
}

int CheckpointLocator::LatestPoint(const StoredPrefix& prefix, int blocks) const {
  const int most = limits_.shape.full_pages > 0 ? static_cast<int>(prefix.tiers.size()) : blocks;
  return ResumePoint(
      limits_.shape, most, [&](GroupBlock of) { return prefix.checkpoints.contains(of); },
      limits_.block_tokens);
}

}  // namespace rekindle
