#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/kv/retention/reuse_model.h"

namespace rekindle {

// A block that nobody has pinned.
struct IdleBlock {
  int64_t used_ns = 0;
  ReuseClass kind = kAnyClass;
};

// Finds, among a tier's numbered blocks, the one that saves least restore time for its room; of
// equals, the one used longest ago. Worth changes with age, so no order would last: this keeps a
// heap of the worst sixteenth, and looks through all blocks again once as many have come or gone.
class EvictionQueue {
 public:
  // Nothing for a number that is pinned or not in use.
  using Describe = absl::FunctionRef<std::optional<IdleBlock>(int)>;

  // What the last tier drops must be computed, which costs more for a block of a long chain.
  EvictionQueue(const ReuseModel& model, bool is_last_tier)
      : model_(model), is_last_tier_(is_last_tier) {}

  // `number` has lost its last pin, or has a new time of use or class.
  void Offer(int number, IdleBlock block);
  // Of the blocks below `numbers`. Nothing if all are pinned.
  std::optional<int> Victim(int numbers, Describe describe, int64_t now_ns);

  // Whether a new block of this class is worth a write to flash that evicts `victim`.
  bool RepaysWrite(ReuseClass kind, IdleBlock victim) const;

 private:
  struct Entry {
    float worth = 0;
    int number = 0;
    int64_t used_ns = 0;

    bool operator>(const Entry& other) const;
  };

  // What a hit saves, in any unit.
  float Saving(ReuseClass kind) const { return is_last_tier_ ? model_.block_compute_s(kind) : 1; }
  // Per second of keeping, as of the last Victim().
  float Worth(IdleBlock block) const {
    return Saving(block.kind) *
           model_.HitDensity(block.kind, 1e-9 * static_cast<double>(now_ns_ - block.used_ns));
  }
  void Rescan(int numbers, Describe describe);
  void KeepWorst(size_t count);

  const ReuseModel& model_;
  const bool is_last_tier_;
  int64_t now_ns_ = 0;
  std::vector<Entry> worst_;
  std::optional<Entry> horizon_;  // The best that may join `worst_`, if any were left out.
  int64_t changes_left_ = 0;      // Until the next scan.
};

}  // namespace rekindle
