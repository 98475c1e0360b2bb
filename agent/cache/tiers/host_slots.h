#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"
#include "agent/cache/tiers/block_table.h"

namespace rekindle {

// Tracks which block each slot of host memory holds, and evicts from host memory. A slot that is in
// use is in exactly one state:
//   filling   an engine, a disk, the shared volume or a peer is writing to it; it is pinned
//   ready     holds a block; can be evicted unless a load or a pending disk write pins it
// Without a host tier, a slot is freed as soon as it loses its last pin. Not thread-safe.
class HostSlots {
 public:
  // It adds the host tier's gains and losses to `plan`, which must outlive it.
  HostSlots(const CacheLimits& limits, std::unique_ptr<EvictionPolicy> policy, CachePlan& plan)
      : limits_(limits), plan_(plan), blocks_(std::move(policy)), slots_(limits.slots) {}

  // A block's number in this table is its slot.
  const BlockTable& blocks() const { return blocks_; }
  // Returns the block's slot, whether it is ready or still filling.
  std::optional<int> Find(const BlockKey& key) const { return blocks_.Find(key); }
  bool ready(int slot) const { return slots_[slot].ready; }
  // Returns the tier that a hit in this slot counts for. A staging slot counts for the tier that
  // its block is on its way to or from.
  Tier TierOf(int slot) const;
  int64_t used_bytes() const { return limits_.host_tier ? ready_slots_ * limits_.block_bytes : 0; }

  // Returns a filling slot for a block that has none, and evicts another block if it must. Returns
  // nothing if every slot is pinned.
  std::optional<int> Take(const BlockKey& key, absl::Time used, ReuseClass kind);
  // The slot keeps its pin. `remote_source` is set if the block came from outside the node.
  void MarkReady(int slot, std::optional<Tier> remote_source = std::nullopt);
  // Gives up on a read that hangs. The block can then be stored anew in another slot, while this
  // slot stays taken until Free(), because the read may still write to it.
  void Abandon(int slot) { blocks_.Hide(slot); }
  void Free(int slot);

  void Pin(int slot) { blocks_.Pin(slot); }
  void Unpin(int slot);
  // Records a use of the block, if it has a slot.
  void Use(const BlockKey& key, absl::Time used, ReuseClass kind) {
    if (const std::optional<int> slot = Find(key)) blocks_.Use(*slot, used, kind);
  }
  // Makes the block, if it has a slot, the least recently used one.
  void Demote(const BlockKey& key);

  // Evicts the unpinned blocks that were last used at `cutoff` or before. Returns when the oldest
  // of the other unpinned blocks was used.
  absl::Time EvictUsedBy(absl::Time cutoff);

 private:
  struct Slot {
    bool ready = false;
    std::optional<Tier> remote_source{};
  };

  const CacheLimits limits_;
  CachePlan& plan_;
  BlockTable blocks_;
  std::vector<Slot> slots_;
  int ready_slots_ = 0;
};

}  // namespace rekindle
