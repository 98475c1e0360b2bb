#include "controller/directory/block_directory.h"

#include <algorithm>
#include <bit>

namespace rekindle {
namespace {

// The table is far larger than the processor's caches, so lookups prefetch this many keys ahead.
constexpr size_t kPrefetchDistance = 16;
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
    for (; fetched < std::min(i + kPrefetchDistance, changes.size()); ++fetched) {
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

// Neighbouring blocks mostly have the same holders, so a holder is visited only at a block where it
// appears or disappears.
BlockDirectory::Match BlockDirectory::Find(std::span<const BlockKey> keys) const {
  Match match(*this, keys.size());
  std::vector<uint64_t> before(table_.holders() / 64 + 1);
  std::vector<uint64_t> here(before.size());
  std::vector<int> since(table_.holders());
  size_t fetched = 0;
  for (int block = 0;; ++block) {
    for (; fetched < std::min(block + kPrefetchDistance, keys.size()); ++fetched) {
      table_.Prefetch(keys[fetched].Short());
    }
    std::ranges::fill(here, 0);
    const bool held = block < std::ssize(keys) && table_.Collect(keys[block].Short(), here);
    for (int word = 0; word < std::ssize(here); ++word) {
      for (uint64_t changed = here[word] ^ before[word]; changed != 0; changed &= changed - 1) {
        const int bit = std::countr_zero(changed);
        const int holder = 64 * word + bit;
        if ((here[word] >> bit & 1) != 0) {
          since[holder] = block;
        } else {
          match.Mark(holder, since[holder], block);
        }
      }
    }
    if (!held) return match;
    before.swap(here);
  }
}

// A row has at least one bit more than there are blocks, so every run ends within it.
BlockDirectory::Match::Match(const BlockDirectory& directory, size_t blocks)
    : agents_(directory.agents_),
      words_(blocks / 64 + 1),
      rows_((directory.table_.holders() + 1) * words_) {}

void BlockDirectory::Match::Mark(int holder, int begin, int end) {
  uint64_t* const row = &rows_[(holder + 1) * words_];
  for (int word = begin / 64; word <= end / 64; ++word) {
    const uint64_t from_begin = word == begin / 64 ? ~uint64_t{0} << begin % 64 : ~uint64_t{0};
    const uint64_t from_end = word == end / 64 ? ~uint64_t{0} << end % 64 : 0;
    row[word] |= from_begin & ~from_end;
  }
}

PerTier<int> BlockDirectory::Match::Run(int device, const Holders& holders) const {
  PerTier<int> blocks;
  for (size_t word = 0;; ++word) {
    const uint64_t on_device = Row(device)[word];
    const uint64_t in_memory = on_device | Row(holders.host)[word];
    const uint64_t on_node = in_memory | Row(holders.nvme)[word];
    const uint64_t run = on_node & ~(on_node + 1);
    if (run == 0) return blocks;
    blocks[Tier::kDevice] += CountBits(run & on_device);
    blocks[Tier::kHost] += CountBits(run & in_memory & ~on_device);
    blocks[Tier::kNvme] += CountBits(run & ~in_memory);
    if (run != ~uint64_t{0}) return blocks;
  }
}

PerTier<int> BlockDirectory::Match::HeldBlocks(EngineAddress address) const {
  if (address.agent >= std::ssize(agents_)) return {};
  const Holders& holders = agents_[address.agent];
  const bool known = address.engine < std::ssize(holders.devices);
  return Run(known ? holders.devices[address.engine] : kNoHolder, holders);
}

PerTier<int> BlockDirectory::Match::StoredBlocks(int agent) const {
  return agent < std::ssize(agents_) ? Run(kNoHolder, agents_[agent]) : PerTier<int>();
}

int BlockDirectory::Match::HeldByAny(std::span<const int> agents) const {
  for (int word = 0;; ++word) {
    uint64_t held = 0;
    for (const int agent : agents) {
      if (agent >= std::ssize(agents_)) continue;
      const Holders& holders = agents_[agent];
      held |= Row(holders.host)[word] | Row(holders.nvme)[word];
      for (const int device : holders.devices) held |= Row(device)[word];
      if (held == ~uint64_t{0}) break;
    }
    if (held != ~uint64_t{0}) return 64 * word + std::countr_one(held);
  }
}

}  // namespace rekindle
