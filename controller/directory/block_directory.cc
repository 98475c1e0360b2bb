#include "controller/directory/block_directory.h"

#include <algorithm>
#include <bit>

namespace rekindle {
namespace {

// For each reported change, this many entries are swept, which removes those of forgotten agents.
// Sweeping thus outruns the reports, and an agent that keeps reconnecting cannot fill the memory.
constexpr size_t kSweptPerChange = 16;

// On baseline x86-64, std::popcount is a call into the compiler's library. This avoids the call.
int CountBits(uint64_t bits) {
  bits -= bits >> 1 & 0x5555555555555555;
  bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
  return static_cast<int>(((bits + (bits >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56);
}

}  // namespace

void BlockDirectory::Apply(int agent, const AgentReport& report) {
  if (agent >= std::ssize(agents_)) agents_.resize(agent + 1);
  Holders& holders = agents_[agent];
  PerTier<int*> holder_of;
  holder_of[Tier::kHost] = &holders.host;
  holder_of[Tier::kNvme] = &holders.nvme;
  if (report.engine) {
    const int index = report.engine->index;
    if (index >= std::ssize(holders.devices)) holders.devices.resize(index + 1, kNoHolder);
    holder_of[Tier::kDevice] = &holders.devices[index];
  }

  const std::vector<BlockChange>& changes = report.changes;
  table_.Sweep(kSweptPerChange * changes.size());
  for (size_t i = 0, fetched = 0; i < changes.size(); ++i) {
    for (; fetched < std::min(i + HolderTable::kPrefetchDistance, changes.size()); ++fetched) {
      table_.Prefetch(changes[fetched].key.Short());
    }
    int* const holder = holder_of[changes[i].tier];
    if (holder == nullptr) continue;
    if (*holder == kNoHolder) *holder = table_.NewHolder();
    if (changes[i].held) {
      table_.Add(changes[i].key.Short(), *holder);
    } else {
      table_.Remove(changes[i].key.Short(), *holder);
    }
  }
}

void BlockDirectory::Forget(int agent) {
  if (agent >= std::ssize(agents_)) return;
  Holders& holders = agents_[agent];
  holders.devices.insert(holders.devices.end(), {holders.host, holders.nvme});
  for (const int holder : holders.devices) {
    if (holder != kNoHolder) table_.Retire(holder);
  }
  holders = {};
}

BlockDirectory::Match BlockDirectory::Find(std::span<const BlockKey> keys, const CacheShape& shape,
                                           int block_tokens) const {
  return {*this, keys, shape, block_tokens};
}

BlockDirectory::Match::Match(const BlockDirectory& directory, std::span<const BlockKey> keys,
                             const CacheShape& shape, int block_tokens)
    : agents_(directory.agents_), shape_(shape), block_tokens_(block_tokens) {
  const auto rows = [&](CacheGroup group) {
    return HolderRows(directory.table_, keys, group, shape, block_tokens);
  };
  if (shape.full_pages > 0) {
    full_ = rows(CacheGroup::kFull);
    keys = keys.first(full_.blocks());
  }
  if (shape.window_pages > 0) window_ = rows(CacheGroup::kWindow);
  if (shape.state_pages > 0) state_ = rows(CacheGroup::kState);
}

BlockDirectory::Match::NodeTiers BlockDirectory::Match::TiersOf(EngineAddress address) const {
  if (address.agent >= std::ssize(agents_)) return {kNoHolder, kNoHolder, kNoHolder};
  const Holders& holders = agents_[address.agent];
  const bool known = address.engine >= 0 && address.engine < std::ssize(holders.devices);
  return {known ? holders.devices[address.engine] : kNoHolder, holders.host, holders.nvme};
}

PerTier<int> BlockDirectory::Match::Run(const NodeTiers& tiers, int most) const {
  PerTier<int> blocks;
  if (shape_.full_pages == 0) return blocks;
  for (size_t word = 0;; ++word, most -= 64) {
    const uint64_t on_device = full_.Row(tiers[0])[word];
    const uint64_t in_memory = on_device | full_.Row(tiers[1])[word];
    const uint64_t on_node = in_memory | full_.Row(tiers[2])[word];
    uint64_t run = on_node & ~(on_node + 1);
    if (most < 64) run &= ~(~uint64_t{0} << most);
    if (run == 0) return blocks;
    blocks[Tier::kDevice] += CountBits(run & on_device);
    blocks[Tier::kHost] += CountBits(run & in_memory & ~on_device);
    blocks[Tier::kNvme] += CountBits(run & ~in_memory);
    if (run != ~uint64_t{0}) return blocks;
  }
}

int BlockDirectory::Match::RunOfAny(std::span<const int> holders) const {
  for (int word = 0;; ++word) {
    uint64_t held = 0;
    for (const int holder : holders) {
      held |= full_.Row(holder)[word];
      if (held == ~uint64_t{0}) break;
    }
    if (held != ~uint64_t{0}) return 64 * word + std::countr_one(held);
  }
}

// This gives what ResumePoint() in core/cache_shape.h gives, but passes over 64 blocks at a time.
int BlockDirectory::Match::PointOf(std::span<const int> holders,
                                   std::span<const int> window_holders) const {
  int point = shape_.full_pages > 0 ? RunOfAny(holders) : window_.blocks();
  while (point > 0) {
    if (shape_.state_pages > 0) point = state_.LastHeld(holders, point) + 1;
    if (shape_.window_pages == 0) break;
    const int missing = window_.LastMissing(window_holders, point);
    if (missing < shape_.FirstWindowBlock(point * block_tokens_, block_tokens_)) break;
    point = window_.LastHeld(window_holders, missing) + 1;
  }
  return point;
}

PerTier<int> BlockDirectory::Match::CheckpointIn(const NodeTiers& tiers, int point,
                                                 Tier otherwise) const {
  PerTier<int> pages;
  if (point == 0) return pages;
  // Counts the blocks of `rows` from `begin` up to the point.
  const auto count = [&](const HolderRows& rows, int begin, int pages_each) {
    for (int word = begin / 64; word <= point / 64; ++word) {
      uint64_t left = word == begin / 64 ? ~uint64_t{0} << begin % 64 : ~uint64_t{0};
      if (word == point / 64) left &= ~(~uint64_t{0} << point % 64);
      for (size_t i = 0; i < tiers.size() && left != 0; ++i) {
        const uint64_t here = left & rows.Row(tiers[i])[word];
        if (here != 0) pages[kTiers[i]] += CountBits(here) * pages_each;
        left &= ~here;
      }
      if (left != 0) pages[otherwise] += CountBits(left) * pages_each;
    }
  };
  if (shape_.window_pages > 0) {
    count(window_, shape_.FirstWindowBlock(point * block_tokens_, block_tokens_),
          shape_.window_pages);
  }
  if (shape_.state_pages > 0) count(state_, point - 1, shape_.state_pages);
  return pages;
}

PerTier<int> BlockDirectory::Match::HeldBlocks(EngineAddress address, int most) const {
  return Run(TiersOf(address), most);
}

int BlockDirectory::Match::ResumePoint(EngineAddress address, Tier farthest) const {
  const NodeTiers tiers = TiersOf(address);
  const auto holders =
      std::span(tiers).first(static_cast<int>(std::min(farthest, Tier::kNvme)) + 1);
  return PointOf(holders, holders);
}

PerTier<int> BlockDirectory::Match::CheckpointPages(EngineAddress address, int point,
                                                    Tier otherwise) const {
  return CheckpointIn(TiersOf(address), point, otherwise);
}

BlockDirectory::Match::Stored BlockDirectory::Match::StoredBy(int agent) const {
  const NodeTiers tiers = TiersOf({agent, -1});
  if (shape_.is_plain()) {
    const PerTier<int> run = Run(tiers, kAll);
    return {run[Tier::kHost] + run[Tier::kNvme], run[Tier::kNvme], 0};
  }
  const int point = PointOf(tiers, tiers);
  return {point, Run(tiers, point)[Tier::kNvme],
          CheckpointIn(tiers, point, Tier::kNvme)[Tier::kNvme]};
}

// A device also holds window blocks that belong to no checkpoint, and a model with a full group
// never stores those. So a device's window counts only if its agent has no other tier to go by.
int BlockDirectory::Match::StoredByAny(std::span<const int> agents) const {
  std::vector<int> all;
  std::vector<int> with_stored_windows;
  for (const int agent : agents) {
    if (agent >= std::ssize(agents_)) continue;
    const Holders& holders = agents_[agent];
    const auto add = [&](std::vector<int>& to, bool devices) {
      to.insert(to.end(), {holders.host, holders.nvme});
      if (devices) to.insert(to.end(), holders.devices.begin(), holders.devices.end());
    };
    add(all, true);
    if (shape_.window_pages == 0) continue;
    add(with_stored_windows,
        shape_.full_pages == 0 || (holders.host == kNoHolder && holders.nvme == kNoHolder));
  }
  return PointOf(all, with_stored_windows);
}

}  // namespace rekindle
