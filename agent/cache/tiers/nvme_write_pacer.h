#pragma once

#include <deque>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"
#include "agent/cache/tiers/host_slots.h"
#include "agent/cache/tiers/nvme_queue.h"

namespace rekindle {

// Decides when a block in host memory is written to NVMe, and how long stores wait for the disks.
//
// A slot is outbound while a store fills it, and while its write is queued or under way. Stores
// normally wait whenever half of the slots are outbound, so that every block of a burst reaches a
// disk and reads still find slots. But disks that cannot keep up must not hold the host tier and
// the engines to their pace. Once a store has waited for `max_write_wait`, the disks count as
// behind: stores go ahead, and their writes are postponed, unpinned, until the disks have caught
// up. The disks thus get long runs of blocks with long gaps between them. That is better than
// skipping blocks evenly, because a chain is useless past its first missing block.
//
// Not thread-safe.
class NvmeWritePacer {
 public:
  // `host` and `nvme` must outlive this.
  NvmeWritePacer(const CacheLimits& limits, HostSlots& host, NvmeQueue& nvme)
      : limits_(limits), host_(host), nvme_(nvme), slots_(limits.slots) {}

  // Whether another slot may become outbound. If every disk hangs, there is no limit.
  bool has_room() const {
    return outbound_slots_ < (limits_.slots + 1) / 2 || !nvme_.any_disk_answers();
  }
  bool admits_store() const { return disks_are_behind_ || has_room(); }

  // One of these two follows each HostSlots::Take(). A block that is stored without `to_disk` is
  // declined: it is not written unless it later turns out to be worth a write.
  void BeginRead(int slot) { slots_[slot].declined = false; }
  void BeginStore(int slot, bool to_disk);
  void EndStore() { --outbound_slots_; }
  // Makes the slot's block eligible for a write. Returns true if it was declined.
  bool Reconsider(int slot) { return std::exchange(slots_[slot].declined, false); }

  // Queues the write of a ready slot, unless it is declined. It postpones the write if the disks
  // are behind.
  void Write(int slot, absl::Time now);
  // Queues the write of a ready slot, even if it is declined or the disks are behind.
  void ForceWrite(int slot, absl::Time now);
  // Writes the slot's block once the disks are nearly idle, if it has not been evicted by then.
  void Postpone(int slot);
  // Releases a slot whose write has succeeded, failed or been dropped.
  void EndWrite(int slot);

  // Notices when the disks have caught up, and then queues postponed writes.
  void ResumeWrites(absl::Time now);
  // Takes the time since which the oldest store has waited, and marks the disks as behind if that
  // is too long. Returns when to call it again.
  absl::Time CheckStoreWait(absl::Time waiting_since, absl::Time now);

 private:
  struct Slot {
    bool writing = false;  // Its write is queued or under way.
    bool declined = false;
    bool postponed = false;  // It is in `postponed_`, for this block or for an earlier one.
  };

  void QueueWrite(int slot, absl::Time now);

  const CacheLimits limits_;
  HostSlots& host_;
  NvmeQueue& nvme_;
  std::vector<Slot> slots_;
  int outbound_slots_ = 0;
  bool disks_are_behind_ = false;
  std::deque<int> postponed_;
};

}  // namespace rekindle
