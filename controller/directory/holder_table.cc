#include "controller/directory/holder_table.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/base/status.h"

namespace rekindle {
namespace {

constexpr int kShardBits = 10;
constexpr uint64_t kCrowdFlag = 1 << 23;
constexpr uint64_t kNumberMask = kCrowdFlag - 1;
constexpr uint64_t kFingerprintMask = ~(kCrowdFlag | kNumberMask);

// A key with this many holders becomes a crowd, and stays one while it has half as many.
constexpr int kCrowdSize = 16;

// A shard that is over 5/8 or under 2/7 full is resized to be 2/5 full, so a pair takes 13 to 28
// bytes.
constexpr size_t kMinSlots = 8;
bool TooFull(size_t used, size_t slots) { return 8 * used > 5 * slots; }
bool TooEmpty(size_t used, size_t slots) { return slots > kMinSlots && 7 * used < 2 * slots; }
size_t SlotsFor(size_t used) { return std::max(kMinSlots, used * 5 / 2); }

// Keys are hashes already. Mixing them again keeps the table fast even if an agent reports keys
// that are not.
uint64_t Scatter(uint64_t key) { return key * 0x9e3779b97f4a7c15; }
size_t ShardOf(uint64_t key) { return Scatter(key) >> (64 - kShardBits); }
uint64_t FingerprintOf(uint64_t key) { return Scatter(key) << kShardBits & kFingerprintMask; }

uint64_t SlotOf(uint64_t fingerprint, int number) { return fingerprint | (number + 1U); }
int NumberIn(uint64_t slot) { return static_cast<int>(slot & kNumberMask) - 1; }
bool IsCrowd(uint64_t slot) { return (slot & kCrowdFlag) != 0; }
bool Names(uint64_t slot, uint64_t fingerprint) { return (slot & kFingerprintMask) == fingerprint; }

}  // namespace

size_t HolderTable::Shard::Home(uint64_t slot) const { return (slot >> 32) * slots.size() >> 32; }

void HolderTable::Shard::Put(uint64_t slot) {
  if (TooFull(used + 1, slots.size())) Resize();
  size_t index = Home(slot);
  while (slots[index] != 0) index = Next(index);
  slots[index] = slot;
  ++used;
}

// Moves later slots back, so that no empty slot separates an entry from its home slot.
void HolderTable::Shard::Erase(size_t index) {
  for (size_t next = Next(index); slots[next] != 0; next = Next(next)) {
    // These differences wrap around, and so compare as the distances around the table do.
    if (next - Home(slots[next]) < next - index) continue;
    slots[index] = slots[next];
    index = next;
  }
  slots[index] = 0;
  --used;
}

void HolderTable::Shard::Resize() {
  const std::vector<uint64_t> old = std::exchange(slots, std::vector<uint64_t>(SlotsFor(used)));
  for (const uint64_t slot : old) {
    if (slot == 0) continue;
    size_t index = Home(slot);
    while (slots[index] != 0) index = Next(index);
    slots[index] = slot;
  }
}

bool HolderTable::Crowd::Set(int holder, bool held) {
  const size_t word = holder / 64;
  const uint64_t bit = uint64_t{1} << holder % 64;
  if ((word < bits.size() && (bits[word] & bit) != 0) == held) return false;
  if (word >= bits.size()) {
    bits.reserve(word + 1);
    bits.resize(word + 1);
  }
  bits[word] ^= bit;
  size += held ? 1 : -1;
  return true;
}

int HolderTable::NewHolder() {
  if (free_holders_.empty()) {
    REKINDLE_CHECK(retired_.size() < kNumberMask);
    retired_.push_back(false);
    return holders() - 1;
  }
  const int holder = free_holders_.back();
  free_holders_.pop_back();
  retired_[holder] = false;
  return holder;
}

void HolderTable::Retire(int holder) {
  retired_[holder] = true;
  retirements_.push_back({holder, sweeps_ + kShards});
}

void HolderTable::Sweep(size_t pairs) {
  for (size_t done = 0; done <= pairs && !retirements_.empty();) {
    Shard& shard = shards_[sweeps_++ % kShards];
    done += shard.used + 1;
    SweepShard(shard);
    for (; !retirements_.empty() && retirements_.front().swept_at == sweeps_;
         retirements_.pop_front()) {
      free_holders_.push_back(retirements_.front().holder);
    }
  }
}

void HolderTable::SweepShard(Shard& shard) {
  std::vector<uint64_t> thinned;
  for (uint64_t& slot : shard.slots) {
    if (slot == 0) continue;
    if (IsCrowd(slot)) {
      Crowd& crowd = crowds_[NumberIn(slot)];
      for (const Retirement& gone : retirements_) pairs_ -= crowd.Set(gone.holder, false) ? 1 : 0;
      if (2 * crowd.size >= kCrowdSize) continue;
      thinned.push_back(slot);
    } else if (retired_[NumberIn(slot)]) {
      --pairs_;
    } else {
      continue;
    }
    slot = 0;
    --shard.used;
  }
  shard.Resize();
  for (const uint64_t slot : thinned) Disperse(shard, slot);
}

void HolderTable::Add(uint64_t key, int holder) {
  static_assert(kShards == 1 << kShardBits);
  Shard& shard = shards_[ShardOf(key)];
  if (shard.slots.empty()) shard.Resize();
  const uint64_t fingerprint = FingerprintOf(key);
  int others = 0;
  for (size_t i = shard.Home(fingerprint); shard.slots[i] != 0; i = shard.Next(i)) {
    const uint64_t slot = shard.slots[i];
    if (!Names(slot, fingerprint)) continue;
    if (IsCrowd(slot)) {
      pairs_ += crowds_[NumberIn(slot)].Set(holder, true) ? 1 : 0;
      return;
    }
    if (NumberIn(slot) == holder) return;
    ++others;
  }
  shard.Put(SlotOf(fingerprint, holder));
  ++pairs_;
  if (others + 1 == kCrowdSize) FormCrowd(shard, fingerprint);
}

void HolderTable::Remove(uint64_t key, int holder) {
  Shard& shard = shards_[ShardOf(key)];
  if (shard.slots.empty()) return;
  const uint64_t fingerprint = FingerprintOf(key);
  for (size_t i = shard.Home(fingerprint); shard.slots[i] != 0; i = shard.Next(i)) {
    const uint64_t slot = shard.slots[i];
    if (!Names(slot, fingerprint)) continue;
    if (IsCrowd(slot)) {
      Crowd& crowd = crowds_[NumberIn(slot)];
      pairs_ -= crowd.Set(holder, false) ? 1 : 0;
      if (2 * crowd.size >= kCrowdSize) return;
      shard.Erase(i);
      return Disperse(shard, slot);
    }
    if (NumberIn(slot) != holder) continue;
    shard.Erase(i);
    --pairs_;
    if (TooEmpty(shard.used, shard.slots.size())) shard.Resize();
    return;
  }
}

void HolderTable::FormCrowd(Shard& shard, uint64_t fingerprint) {
  if (free_crowds_.empty()) {
    // Without a crowd, the key's lookups are only slower.
    if (crowds_.size() == kNumberMask) return;
    free_crowds_.push_back(static_cast<int>(crowds_.size()));
    crowds_.emplace_back();
  }
  const int number = free_crowds_.back();
  free_crowds_.pop_back();
  for (size_t i = shard.Home(fingerprint); shard.slots[i] != 0;) {
    if (Names(shard.slots[i], fingerprint)) {
      crowds_[number].Set(NumberIn(shard.slots[i]), true);
      shard.Erase(i);
    } else {
      i = shard.Next(i);
    }
  }
  shard.Put(SlotOf(fingerprint, number) | kCrowdFlag);
}

// Turns a crowd back into one slot for each holder. The caller has already removed the crowd's own
// slot.
void HolderTable::Disperse(Shard& shard, uint64_t crowd_slot) {
  const std::vector<uint64_t> bits = std::exchange(crowds_[NumberIn(crowd_slot)], {}).bits;
  free_crowds_.push_back(NumberIn(crowd_slot));
  for (int word = 0; word < std::ssize(bits); ++word) {
    for (uint64_t left = bits[word]; left != 0; left &= left - 1) {
      shard.Put(SlotOf(crowd_slot & kFingerprintMask, 64 * word + std::countr_zero(left)));
    }
  }
}

void HolderTable::Prefetch(uint64_t key) const {
  const Shard& shard = shards_[ShardOf(key)];
  __builtin_prefetch(shard.slots.data() + shard.Home(FingerprintOf(key)));
  // GCC sees no effect in a function that only prefetches, and deletes the calls to it from the
  // same unit. This empty statement counts as an effect.
  asm volatile("");
}

bool HolderTable::Collect(uint64_t key, std::span<uint64_t> bits) const {
  const Shard& shard = shards_[ShardOf(key)];
  if (shard.slots.empty()) return false;
  const uint64_t fingerprint = FingerprintOf(key);
  bool any = false;
  for (size_t i = shard.Home(fingerprint); shard.slots[i] != 0; i = shard.Next(i)) {
    const uint64_t slot = shard.slots[i];
    if (!Names(slot, fingerprint)) continue;
    const int number = NumberIn(slot);
    if (IsCrowd(slot)) {
      const std::vector<uint64_t>& members = crowds_[number].bits;
      for (size_t word = 0; word < members.size(); ++word) bits[word] |= members[word];
      return true;
    }
    bits[number / 64] |= uint64_t{1} << number % 64;
    any = true;
  }
  return any;
}

int64_t HolderTable::bytes() const {
  size_t total = shards_.capacity() * sizeof(Shard) + crowds_.capacity() * sizeof(Crowd);
  for (const Shard& shard : shards_) total += shard.slots.capacity() * sizeof(uint64_t);
  for (const Crowd& crowd : crowds_) total += crowd.bits.capacity() * sizeof(uint64_t);
  return static_cast<int64_t>(total);
}

}  // namespace rekindle
