#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "agent/cache/tiers/eviction_policy.h"
#include "core/block_key.h"

namespace rekindle {

// Holds the keys, pins and times of last use of the blocks in host memory or on one disk. A pinned
// block cannot be evicted.
//
// A disk holds millions of blocks, so each key is stored once and everything else refers to a block
// by its number. Numbers are reused, and stay below the greatest size that the table has had. A
// number that is not in use counts as pinned. Not thread-safe.
class BlockTable {
 public:
  explicit BlockTable(std::unique_ptr<EvictionPolicy> policy) : policy_(std::move(policy)) {
    policy_->Bind(*this);
  }
  BlockTable(const BlockTable&) = delete;
  BlockTable& operator=(const BlockTable&) = delete;

  int size() const { return numbers_ - static_cast<int>(free_.size()); }
  // Every block's number is less than this.
  int numbers() const { return numbers_; }
  const BlockKey& key(int block) const { return entries_[block].key; }
  absl::Time used(int block) const { return absl::FromUnixNanos(used_ns(block)); }
  int64_t used_ns(int block) const { return entries_[block].used_ns; }
  ReuseClass kind(int block) const { return entries_[block].kind; }
  bool pinned(int block) const { return entries_[block].pins > 0; }
  std::optional<int> Find(const BlockKey& key) const {
    const auto found = by_key_.find(key);
    return found == by_key_.end() ? std::nullopt : std::optional(*found);
  }
  // These return the unpinned block that the policy would evict, and the least recently used one.
  std::optional<int> Victim() { return policy_->Victim(); }
  std::optional<int> Oldest() { return policy_->Oldest(); }
  // Returns the Victim(), which the caller must then Remove() to make room for another block.
  std::optional<int> TakeVictim();
  // Returns how many blocks at the start of a chain are worth writing to a disk that is full, where
  // each of them evicts another block.
  int BlocksWorthWriting(const ReuseForecast& forecast);
  // Returns when the oldest unpinned block was used, or InfiniteFuture() if there is none.
  absl::Time OldestUse();
  // Visits the number of every block that Find() would give.
  void ForEach(absl::FunctionRef<void(int)> visit) const {
    for (const int block : by_key_) visit(block);
  }

  // Returns the number of a new block, which has one pin. `key` must not be in the table.
  int Add(const BlockKey& key, absl::Time used, ReuseClass kind = kAnyClass);
  void Use(int block, absl::Time used, ReuseClass kind = kAnyClass);
  void Pin(int block) { ++entries_[block].pins; }
  void Unpin(int block);
  // Hides a pinned block from Find(), so that its key can be added again. Its number stays taken
  // until Remove().
  void Hide(int block);
  void Remove(int block);

 private:
#pragma pack(push, 4)
  struct Entry {
    BlockKey key;
    int64_t used_ns = 0;
    uint32_t pins : 19 = 0;
    uint32_t kind : 13 = kAnyClass;
  };
#pragma pack(pop)

  // An array that grows without copying. std::deque would too, but its pieces are so small that
  // looking one up costs a further miss in the processor's cache.
  struct Entries {
    static constexpr unsigned kPiece = 1024;

    Entry& operator[](unsigned block) const { return (*pieces[block / kPiece])[block % kPiece]; }

    std::vector<std::unique_ptr<std::array<Entry, kPiece>>> pieces;
  };

  // Hashes and compares numbers by their keys.
  struct ByKey {
    using is_transparent = void;

    const Entries* entries = nullptr;

    const BlockKey& Key(int block) const { return (*entries)[block].key; }
    static const BlockKey& Key(const BlockKey& key) { return key; }
    size_t operator()(const auto& a) const { return absl::Hash<BlockKey>()(Key(a)); }
    bool operator()(const auto& a, const auto& b) const { return Key(a) == Key(b); }
  };

  std::unique_ptr<EvictionPolicy> policy_;
  Entries entries_;
  int numbers_ = 0;
  std::vector<int> free_;
  absl::flat_hash_set<int, ByKey, ByKey> by_key_{0, ByKey{&entries_}, ByKey{&entries_}};
};

}  // namespace rekindle
