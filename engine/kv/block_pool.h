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

// Keeps one block from being evicted or reused. A copy is one more pin. Must not outlive its pool.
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

// Owns one engine's KV blocks. A block is always in exactly one state:
//   free      holds nothing
//   pinned    in use by a request or a transfer; never evicted
//   cached    published, and used by nobody; evictable
// A published block is never written. Not thread-safe.
class BlockPool {
 public:
  // Without `victims`, the block unpinned longest ago is evicted first.
  explicit BlockPool(int size, std::optional<EvictionQueue> victims = std::nullopt);
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;

  int size() const { return static_cast<int>(blocks_.size()) - 1; }
  int free() const { return static_cast<int>(free_.size()); }
  int available() const { return free() + cached_; }

  bool Holds(const BlockKey& key) const { return published_.contains(key); }
  bool IsPinned(const BlockKey& key) const;

  // Empty if no block is published under `key`.
  BlockPin Find(const BlockKey& key);

  // A block to write to, evicting one if none is free. Requires available() > 0.
  BlockPin Allocate();

  // Names `block`, which is full. If another has that name already, `block` is pointed at that one
  // instead, and the result is false.
  bool Publish(const BlockKey& key, BlockPin& block);

  // What `victims` goes by. A block's age counts from when it loses its last pin.
  void SetTime(absl::Time now) { now_ns_ = std::max(now_ns_, absl::ToUnixNanos(now)); }
  void Classify(const BlockPin& block, ReuseClass kind) { blocks_[block.id()].idle.kind = kind; }

  // What was published and evicted since the last call.
  std::vector<BlockChange> TakeChanges() { return std::exchange(changes_, {}); }

  // Compares its states with `holders`, the pins that each block ought to have.
  Status Audit(const std::vector<int>& holders) const;

 private:
  friend class BlockPin;

  struct Block {
    int pins = 0;
    std::optional<BlockKey> key;
    BlockId older = 0;  // Cached blocks form a ring through the last element of `blocks_`.
    BlockId newer = 0;
    IdleBlock idle;
  };

  BlockId Victim();
  void Acquire(BlockId id);
  void Release(BlockId id);
  void Unlink(BlockId id);

  std::vector<Block> blocks_;
  std::vector<BlockId> free_;  // A stack, so that memory never needed is never touched.
  int cached_ = 0;
  std::optional<EvictionQueue> victims_;
  int64_t now_ns_ = 0;
  absl::flat_hash_map<BlockKey, BlockId> published_;
  std::vector<BlockChange> changes_;
};

inline int BlockPin::holders() const { return pool_->blocks_[id_].pins; }

}  // namespace rekindle
