#include "agent/cache/tiers/nvme_saver.h"

#include <algorithm>

namespace rekindle {

void NvmeSaver::SaveAll(std::span<const StoredFile> files) {
  if (limits_.disks == 0) return;
  planner_.EvictFromDisksByAge();
  const int64_t room = limits_.disks * (limits_.disk_quota_bytes / limits_.file_bytes);
  new_.clear();
  backlog_.assign(files.begin(), files.begin() + std::min(room, std::ssize(files)));
}

void NvmeSaver::SaveNew(const StoredFile& file) {
  if (limits_.disks > 0) new_.push_back(file);
}

bool NvmeSaver::TakeLoad(const SlotAnswer& answer, absl::Time now) {
  if (loads_.erase(answer.call) == 0) return false;
  if (answer.slot) {
    planner_.WriteToDisk(*answer.slot, now);
    planner_.EndLoad(*answer.slot);
  }
  return true;
}

bool NvmeSaver::wants_plan() const {
  return !(new_.empty() && backlog_.empty()) && std::ssize(loads_) < limits_.remote_slots() &&
         planner_.has_room_for_write();
}

void NvmeSaver::Plan(absl::Time now) {
  while (wants_plan()) {
    std::deque<StoredFile>& queue = new_.empty() ? backlog_ : new_;
    const StoredFile file = queue.front();
    queue.pop_front();
    if (!planner_.IsOnDisk(file.key))
      loads_.insert(planner_.LoadOrRecall(file.key, now, file.used));
  }
}

}  // namespace rekindle
