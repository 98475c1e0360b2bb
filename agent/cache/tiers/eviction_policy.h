#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "engine/kv/retention/reuse_model.h"

namespace rekindle {

class BlockTable;

// Chooses which block of a BlockTable is evicted next. When a chain is used, each of its blocks
// gets a time of use a little earlier than the block before it, so ranking by time evicts a chain
// from its end. Not thread-safe.
class EvictionPolicy {
 public:
  virtual ~EvictionPolicy() = default;

  // Says that `block` has lost its last pin, or has a new time of use. The policy is not told when
  // a block is pinned again, so it must check the table.
  virtual void Offer(const BlockTable& table, int block) = 0;
  // Returns the unpinned block to evict next, if there is any.
  virtual std::optional<int> Victim(const BlockTable& table) = 0;
  // Returns the least recently used unpinned block, if there is any.
  virtual std::optional<int> Oldest(const BlockTable& table) = 0;
  // Whether a new block of this class is worth a write to flash that evicts the victim.
  virtual bool IsWorthWriting(const BlockTable& table, ReuseClass kind) = 0;
};

using PolicyFactory = absl::FunctionRef<std::unique_ptr<EvictionPolicy>()>;

// Evicts the least recently used block first.
std::unique_ptr<EvictionPolicy> NewLruPolicy();

// Evicts first the block that is expected to save the least time for the room that it takes.
// `is_last_tier` says that no lower tier keeps what this one evicts. The policy keeps references to
// `model` and to `now`, which the caller must keep set to the present time.
std::unique_ptr<EvictionPolicy> NewAdaptivePolicy(const ReuseModel& model, const absl::Time& now,
                                                  bool is_last_tier);

}  // namespace rekindle
