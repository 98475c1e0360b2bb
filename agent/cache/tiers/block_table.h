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

// The blocks in host memory or on one disk: their keys, pins and times of use. Each has a number,
// below the greatest size that the table has had. A number that is not in use counts as pinned.
// A disk holds millions, so each key is kept once and everything else refers to its number.
class BlockTable {
 public:
  explicit BlockTable(std::unique_ptr<EvictionPolicy> policy) : policy_(std::move(policy)) {}
  BlockTable(const BlockTable&) = delete;
  BlockTable& operator=(const BlockTable&) = delete;

  int size() const { return numbers_ - static_cast<int>(free_.size()); }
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
  std::optional<int> Victim() { return policy_->Victim(*this); }
  std::optional<int> Oldest() { return policy_->Oldest(*this); }
  // How many blocks of a chain, from its start, are worth writing in the place of victims.
  int BlocksWorthWriting(const ReuseForecast& forecast);
  // When the oldest block without pins was used. InfiniteFuture() if there is none.
  absl::Time OldestUse();
  // Visits the number of every block that Find() would give.
  void ForEach(absl::FunctionRef<void(int)> visit) const {
    for (const int block : by_key_) visit(block);
  }

  // `key` is not in the table. The new block has one pin.
  int Add(const BlockKey& key, absl::Time used, ReuseClass kind = kAnyClass);
  void Use(int block, absl::Time used, ReuseClass kind = kAnyClass);
  void Pin(int block) { ++entries_[block].pins; }
  void Unpin(int block);
  // Lets the key of a pinned block be added again, while its number stays taken until Remove().
  void Hide(int block);
  void Remove(int block);

 private:
#pragma pack(push, 4)
  struct Entry {
    BlockKey key;
    int64_t used_ns = 0;
    uint32_t pins : 20 = 0;
    uint32_t kind : 12 = kAnyClass;
  };
#pragma pack(pop)

  // Grows without copying. A deque's pieces are so small that finding one misses the cache too.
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
