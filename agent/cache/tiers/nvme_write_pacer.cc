#include "agent/cache/tiers/nvme_write_pacer.h"

namespace rekindle {

void NvmeWritePacer::BeginStore(int slot, bool to_disk) {
  slots_[slot].declined = !to_disk;
  ++outbound_slots_;
}

void NvmeWritePacer::Write(int slot, absl::Time now) {
  if (slots_[slot].writing || slots_[slot].declined) return;
  if (disks_are_behind_) return Postpone(slot);
  QueueWrite(slot, now);
}

void NvmeWritePacer::ForceWrite(int slot, absl::Time now) {
  slots_[slot].declined = false;
  if (!slots_[slot].writing) QueueWrite(slot, now);
}

void NvmeWritePacer::Postpone(int slot) {
  if (!std::exchange(slots_[slot].postponed, true)) postponed_.push_back(slot);
}

void NvmeWritePacer::QueueWrite(int slot, absl::Time now) {
  if (!nvme_.QueueWrite(host_.blocks().key(slot), slot, host_.blocks().used(slot), now)) return;
  slots_[slot].writing = true;
  host_.Pin(slot);
  ++outbound_slots_;
}

void NvmeWritePacer::EndWrite(int slot) {
  slots_[slot].writing = false;
  --outbound_slots_;
  // The block may have been used again while its write was under way.
  const BlockTable& blocks = host_.blocks();
  nvme_.Use(blocks.key(slot), blocks.used(slot), blocks.kind(slot));
  host_.Unpin(slot);
}

void NvmeWritePacer::ResumeWrites(absl::Time now) {
  if (outbound_slots_ <= limits_.slots / 4) disks_are_behind_ = false;
  for (; !postponed_.empty() && outbound_slots_ <= limits_.slots / 8; postponed_.pop_front()) {
    const int slot = postponed_.front();
    slots_[slot].postponed = false;
    if (host_.ready(slot)) Write(slot, now);
  }
}

absl::Time NvmeWritePacer::CheckStoreWait(absl::Time waiting_since, absl::Time now) {
  // Without a host tier, a block that is not written is not kept at all, so stores go on waiting.
  // The same holds if the tier is so small that a request's two checkpoints evict each other.
  if (!limits_.host_tier || limits_.slots < 2 * limits_.checkpoint_pages()) {
    return absl::InfiniteFuture();
  }
  const absl::Time wait_until = waiting_since + limits_.max_write_wait;
  if (now < wait_until) return wait_until;
  if (!has_room()) disks_are_behind_ = true;
  return absl::InfiniteFuture();
}

}  // namespace rekindle
