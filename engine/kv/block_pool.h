#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/status.h"
#include "core/block_key.h"
#include "core/tier.h"
#include "engine/kv/retention/eviction_queue.h"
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

// Owns one engine's KV blocks. A full block is published under its key, so that other requests can
// find it, and is never written again. A block is always in exactly one state:
//   free      holds nothing
//   pinned    in use by a request or a transfer; never evicted
//   cached    published, and used by nobody; may be evicted
// Not thread-safe.
class BlockPool {
 public:
  // Without `victims`, the block that has been unpinned for longest is evicted first.
  explicit BlockPool(int size, std::optional<EvictionQueue> victims = std::nullopt);
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;

  int size() const { return static_cast<int>(blocks_.size()) - 1; }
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
  bool Publish(const BlockKey& key, BlockPin& block);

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

  struct Block {
    int pins = 0;
    std::optional<BlockKey> key;
    // The cached blocks form a circular list in LRU order. The last element of `blocks_` is its
    // sentinel, and is not a real block.
    BlockId older = 0;
    BlockId newer = 0;
    IdleBlock idle;
  };

  BlockId Victim();
  void Acquire(BlockId id);
  void Release(BlockId id);
  void Unlink(BlockId id);

  std::vector<Block> blocks_;
  // This is a stack, so that memory that is never needed is never touched.
  std::vector<BlockId> free_;
  int cached_ = 0;
  std::optional<EvictionQueue> victims_;
  int64_t now_ns_ = 0;
  absl::flat_hash_map<BlockKey, BlockId> published_;
  std::vector<BlockChange> changes_;
};

inline int BlockPin::holders() const { return pool_->blocks_[id_].pins; }

}  // namespace rekindle
