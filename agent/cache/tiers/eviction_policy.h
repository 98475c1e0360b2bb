#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "engine/kv/retention/reuse_model.h"

namespace rekindle {

class BlockTable;

// Chooses which of a table's blocks goes next. Of a chain that was used at one time, each block's
// time of use is a little before its parent's.
class EvictionPolicy {
 public:
  virtual ~EvictionPolicy() = default;

  // `block` has lost its last pin, or has a new time of use. No call says that it is pinned again.
  virtual void Offer(const BlockTable& table, int block) = 0;
  // A block without pins, if there is any.
  virtual std::optional<int> Victim(const BlockTable& table) = 0;
  // The least recently used of those.
  virtual std::optional<int> Oldest(const BlockTable& table) = 0;
  // Whether a new block of this class is worth a write to flash that evicts the victim.
  virtual bool RepaysWrite(const BlockTable& table, ReuseClass kind) = 0;
};

using PolicyFactory = absl::FunctionRef<std::unique_ptr<EvictionPolicy>()>;

// Least recently used first, and so a chain from its end.
std::unique_ptr<EvictionPolicy> NewLruPolicy();

// What saves least restore time for its room goes first. `model` and `now`, the present time, which
// its owner keeps up to date, outlive the policy.
std::unique_ptr<EvictionPolicy> NewAdaptivePolicy(const ReuseModel& model, const absl::Time& now,
                                                  bool is_last_tier);

}  // namespace rekindle
