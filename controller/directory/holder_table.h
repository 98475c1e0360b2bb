#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

namespace rekindle {

// Maps each key to its holders. A holder is a small number that stands for one tier of one agent or
// engine. Not thread-safe.
//
// Each pair of a key and a holder takes one word of a hash table. A key with many holders, such as
// a system prompt's, is stored as a crowd instead: one word that points to a bitmap of holders. The
// table is split into shards, so that no call pauses to move or scan all of it. It keeps 50 bits of
// a key, so among 100 million keys, one lookup in 10 million is wrong.
class HolderTable {
 public:
  // The table is far larger than the processor's caches, so callers prefetch this many keys ahead.
  static constexpr int kPrefetchDistance = 16;

  int NewHolder();
  // Marks a holder as gone. Its pairs stay until Sweep() has passed over them, and only then is its
  // number given out again.
  void Retire(int holder);
  // Removes retired holders' pairs from the next part of the table. That part has about `pairs`
  // pairs, and is at least one shard.
  void Sweep(size_t pairs);

  void Add(uint64_t key, int holder);
  void Remove(uint64_t key, int holder);
  void Prefetch(uint64_t key) const;
  // Sets the bits of the key's holders in `bits`, which must have room for holders() bits. Returns
  // false if the key has no holder.
  bool Collect(uint64_t key, std::span<uint64_t> bits) const;

  // Returns a number that is above every holder's.
  int holders() const { return static_cast<int>(retired_.size()); }
  int64_t pairs() const { return pairs_; }
  int64_t bytes() const;

 private:
  static constexpr size_t kShards = 1024;

  // A hash table with linear probing. An empty slot is zero. Any other has a key's fingerprint in
  // its high bits, and a holder's or a crowd's number in its low bits.
  struct Shard {
    size_t Home(uint64_t slot) const;
    size_t Next(size_t index) const { return index + 1 == slots.size() ? 0 : index + 1; }
    void Put(uint64_t slot);
    void Erase(size_t index);
    void Resize();

    std::vector<uint64_t> slots;
    size_t used = 0;
  };
  struct Crowd {
    // Returns whether the crowd changed.
    bool Set(int holder, bool held);

    std::vector<uint64_t> bits;
    int size = 0;
  };
  struct Retirement {
    int holder = 0;
    uint64_t swept_at = 0;  // When `sweeps_` reaches this value, no shard has the holder.
  };

  void FormCrowd(Shard& shard, uint64_t fingerprint);
  void Disperse(Shard& shard, uint64_t crowd_slot);
  void SweepShard(Shard& shard);

  std::vector<Shard> shards_{kShards};
  std::vector<Crowd> crowds_;
  std::vector<int> free_crowds_;
  int64_t pairs_ = 0;

  std::vector<bool> retired_;
  std::deque<Retirement> retirements_;
  std::vector<int> free_holders_;
  uint64_t sweeps_ = 0;
};

}  // namespace rekindle
