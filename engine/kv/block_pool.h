#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/status.h"
#include "core/block_key.h"
#include "core/cache_shape.h"
#include "core/tier.h"
#include "engine/kv/retention/lru_guard.h"
#include "engine/step.h"

namespace rekindle {

class BlockPool;

// Keeps one block from being evicted or reused. Copying a pin adds another. A pin must not outlive
// its pool.
class BlockPin {
 public:
  BlockPin() = default;
  BlockPin(const BlockPin& other);
  BlockPin(BlockPin&& other) noexcept
      : pool_(std::exchange(other.pool_, nullptr)), id_(other.id_) {}
  BlockPin& operator=(BlockPin other) noexcept;
  ~BlockPin();

  explicit operator bool() const { return pool_ != nullptr; }
  BlockId id() const { return id_; }
  // Whether releasing this pin makes the block available.
  bool is_last() const { return holders() == 1; }
  // How many pins its block has.
  int holders() const;

 private:
  friend class BlockPool;
  BlockPin(BlockPool& pool, BlockId id);

  BlockPool* pool_ = nullptr;
  BlockId id_ = 0;
};

// Says which of a group's pages for a block, or for a state, a published block is.
struct PageKind {
  CacheGroup group = CacheGroup::kFull;
  int page = 0;
};

// How much a published block is worth keeping once nobody uses it.
enum class Keeping : uint8_t {
  kNormal,
  kExpendable,   // It is evicted before all others. No checkpoint includes this page of a window.
  kProvisional,  // It is as kNormal, but may be discarded. A later snapshot will replace this one.
};

// Owns one engine's KV blocks. A full block is published under its key, so that other requests can
// find it, and is never written again. A block is always in exactly one state:
//   free      holds nothing
//   pinned    in use by a request or a transfer; never evicted
//   cached    published, and used by nobody; may be evicted
// Not thread-safe.
class BlockPool final : private TierPages {
 public:
  // Without a `guard`, the block that has been unpinned for longest is evicted first. With one,
  // eviction is adaptive, and the guard must outlive this.
  explicit BlockPool(int size, LruGuard* guard = nullptr);
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;

  int size() const { return static_cast<int>(blocks_.size()) - kLists; }
  int free() const { return static_cast<int>(free_.size()); }
  // The number of blocks that Allocate() could hand out, by evicting if need be.
  int available() const { return free() + cached_; }

  bool Holds(const BlockKey& key) const { return published_.contains(key); }
  bool IsPinned(const BlockKey& key) const;

  // Returns an empty pin if no block is published under `key`.
  BlockPin Find(const BlockKey& key);

  // Returns a block to write to, and evicts one if none is free. Requires available() > 0.
  BlockPin Allocate();

  // Publishes `block`, which is full. If another block already has that key, it points `block` at
  // that one instead and returns false.
  bool Publish(const BlockKey& key, BlockPin& block, PageKind kind = {});
  PageKind KindOf(const BlockPin& block) const {
    const CacheGroup group = blocks_[block.id()].group;
    return {group, group == CacheGroup::kFull ? 0 : page_numbers_[block.id()]};
  }
  // A block is published as kNormal.
  void SetKeeping(const BlockPin& block, Keeping keeping) { blocks_[block.id()].keeping = keeping; }
  // Frees the block that is published under `key`, if it is provisional and nobody has pinned it.
  void DiscardIfProvisional(const BlockKey& key);

  // These two give the eviction queue its inputs. A block's age counts from when it loses its last
  // pin.
  void SetTime(absl::Time now) { now_ns_ = std::max(now_ns_, absl::ToUnixNanos(now)); }
  void Classify(const BlockPin& block, ReuseClass kind) { blocks_[block.id()].idle.kind = kind; }

  // Returns the keys that were published and evicted since the last call.
  std::vector<BlockChange> TakeChanges() { return std::exchange(changes_, {}); }

  // Checks that each block is in one state, and has the number of pins that `holders` gives for it.
  Status Audit(const std::vector<int>& holders) const;

 private:
  friend class BlockPin;

  static constexpr int kLists = 2;

  struct Block {
    int pins = 0;
    std::optional<BlockKey> key;
    CacheGroup group = CacheGroup::kFull;
    Keeping keeping = Keeping::kNormal;
    // The cached blocks form two circular lists in LRU order: the expendable ones, and the others.
    // The last two elements of `blocks_` are their sentinels, and are not real blocks.
    BlockId older = 0;
    BlockId newer = 0;
    IdleBlock idle;
  };

  BlockId SentinelOf(Keeping keeping) const {
    return size() + (keeping == Keeping::kExpendable ? 1 : 0);
  }
  int numbers() const override { return size(); }
  std::optional<IdleBlock> Idle(int id) const override;
  BlockKey KeyOf(int id) const override { return blocks_[id].key.value_or(BlockKey()); }
  std::optional<int> NumberOf(const BlockKey& key) const override;

  // Chooses the block to evict, which the caller must then do.
  BlockId TakeVictim();
  // Takes a cached block out of its list, and forgets its key.
  void Evict(BlockId id);
  void Acquire(BlockId id);
  void Release(BlockId id);
  void Unlink(BlockId id);

  std::vector<Block> blocks_;
  std::vector<int> page_numbers_;  // PageKind::page, which only other groups than the full one use.
  // This is a stack, so that memory that is never needed is never touched.
  std::vector<BlockId> free_;
  int cached_ = 0;
  LruGuard* const guard_;
  GuardedQueue* const victims_;  // It is null if `guard_` is.
  int64_t now_ns_ = 0;
  absl::flat_hash_map<BlockKey, BlockId> published_;
  std::vector<BlockChange> changes_;
};

inline int BlockPin::holders() const { return pool_->blocks_[id_].pins; }

}  // namespace rekindle
