#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "engine/kv/retention/reuse_model.h"

namespace rekindle {

class BlockTable;
class LruGuard;

// Chooses which block of a BlockTable is evicted next. When a chain is used, each of its blocks
// gets a time of use a little earlier than the block before it, so ranking by time evicts a chain
// from its end. Not thread-safe.
class EvictionPolicy {
 public:
  virtual ~EvictionPolicy() = default;

  // The table calls this once, before anything else.
  void Bind(const BlockTable& table) { table_ = &table; }

  // Says that `block` has lost its last pin, or has a new time of use. The policy is not told when
  // a block is pinned again, so it must check the table.
  virtual void Offer(int block) = 0;
  // Returns the unpinned block to evict next, if there is any.
  virtual std::optional<int> Victim() = 0;
  // Returns the least recently used unpinned block, if there is any.
  virtual std::optional<int> Oldest() = 0;
  // Whether a new block of this class is worth a write to flash that evicts the victim.
  virtual bool IsWorthWriting(ReuseClass /*kind*/) { return true; }

  // These say that a block has been added, has got a later time of use, has been chosen to make
  // room, or is being removed for any reason.
  virtual void OnAdd(int /*block*/) {}
  virtual void OnUse(int /*block*/) {}
  virtual void OnEvict(int /*block*/) {}
  virtual void OnRemove(int /*block*/) {}

 protected:
  const BlockTable& table() const { return *table_; }

 private:
  const BlockTable* table_ = nullptr;
};

using PolicyFactory = absl::FunctionRef<std::unique_ptr<EvictionPolicy>()>;

// Evicts the least recently used block first.
std::unique_ptr<EvictionPolicy> NewLruPolicy();

// Evicts first the block that is expected to save the least time for the room that it takes, as
// far as the tier's `guard` allows. The policy keeps references to `guard` and to `now`, which the
// caller must keep set to the present time.
std::unique_ptr<EvictionPolicy> NewAdaptivePolicy(LruGuard& guard, const absl::Time& now);

}  // namespace rekindle
