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

// Chooses which of a tier's numbered blocks to evict: the one that is expected to save the least
// restore time for the room that it takes, and among equals the least recently used. That saving,
// the block's worth, changes with its age, so no fixed order would stay right. Instead this keeps a
// heap of the sixteenth of the blocks that are worth least, and scans all blocks again once there
// have been twice as many changes as that. Not thread-safe.
class EvictionQueue {
 public:
  // Returns nothing for a number that is pinned or not in use.
  using Describe = absl::FunctionRef<std::optional<IdleBlock>(int)>;

  // `is_last_tier` says that no lower tier keeps what this one evicts. Such a block must be
  // computed again, which costs more the longer its chain is. A block that another tier evicts can
  // be loaded, which costs the same for all.
  EvictionQueue(const ReuseModel& model, bool is_last_tier)
      : model_(model), is_last_tier_(is_last_tier) {}

  // Reports that block `number` has lost its last pin, or has a new time of use or a new class.
  void Offer(int number, IdleBlock block);
  // Returns the block to evict among those below `numbers`, or nothing if all are pinned.
  std::optional<int> Victim(int numbers, Describe describe, int64_t now_ns);

  // Whether a new block of this class is worth a write to flash that evicts `victim`.
  bool IsWorthWriting(ReuseClass kind, IdleBlock victim) const;

 private:
  struct Entry {
    float worth = 0;
    int number = 0;
    int64_t used_ns = 0;

    bool operator>(const Entry& other) const;
  };

  // Returns what one hit saves. The unit does not matter, since worths are only compared.
  float Saving(ReuseClass kind) const { return is_last_tier_ ? model_.block_compute_s(kind) : 1; }
  // Returns the expected saving for each second that the block is kept, as of the last Victim().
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
  // This is set if the last scan left blocks out of `worst_`. A block that is worth more than this
  // entry may not join the heap, since one that was left out might be worth less.
  std::optional<Entry> horizon_;
  int64_t changes_left_ = 0;  // The number of changes until the next scan.
};

}  // namespace rekindle
