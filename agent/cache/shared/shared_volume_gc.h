#pragma once

#include <cstdint>
#include <optional>

#include "absl/time/time.h"
#include "agent/cache/shared/age_limits.h"
#include "agent/cache/shared/free_space_limit.h"
#include "agent/cache/shared/shared_plan.h"
#include "agent/cache/shared/shared_quota.h"
#include "agent/cache/shared/volume_files.h"

namespace rekindle {

// One agent's part in the garbage collection that keeps the shared volume within its quota and its
// age limits. This is where a block is evicted from the volume. shared_quota.h explains the tallies
// and the lease, and age_limits.h the limits.
//
// Calls block. One thread at a time may call it.
class SharedVolumeGc {
 public:
  struct Rules {
    int64_t quota_bytes = 0;
    int64_t file_bytes = 0;  // The size of one of this agent's block files.
    absl::Duration lease_time;
  };

  // Touches no file. `files` outlives this.
  SharedVolumeGc(VolumeFiles& files, const Rules& rules);

  // Publishes this agent's age limit and tally, and reads the lease. If this agent holds the lease,
  // it also collects for a small part of the lease's time. It then renews the lease, or gives it up
  // if it is leaving. On a volume that cannot rename or remove files, it does none of that and
  // fails with Unimplemented.
  Status Round(const WriterState& writer);
  // Returns what the last round found out.
  const GcStatus& status() const { return status_; }

 private:
  Status PublishTally(int64_t written_bytes);
  void LearnFrom(const GcLease& lease);
  Status Collect(GcLease& lease);
  Status CountTallies();
  Status ReadAgeLimits();
  int64_t QuotaThatFits();
  Status Walk(absl::Time until);
  void OnWalked(const VolumeFiles::WalkedFile& walked, Status& status);
  Status RemoveVictims(int64_t quota_bytes, absl::Time until, absl::Duration& turnover);
  absl::Time Expiry(int space, const FileUse& use) const;
  // Returns false if the file stays, because it has been used since or cannot be removed.
  bool RemoveIfExpired(const StoredFile& file, Status& status);
  // Returns false, and adds the error to `status`, if the file cannot be removed.
  bool Remove(const StoredFile& file, Status& status);
  absl::Time VolumeNow() const { return files_.VolumeTime(files_.Now()); }

  VolumeFiles& files_;
  const Rules rules_;
  LeaseObserver lease_observer_;
  AgeLimits age_limits_;
  bool any_expired_ = false;  // This round has removed a file for its age.
  bool out_of_room_ = false;  // The volume has refused a block or a note of this agent's as full.
  FreeSpaceLimit free_space_limit_;
  GcStatus status_;
  std::optional<WriterTally> published_;
  absl::Time published_at_ = absl::InfinitePast();
  std::optional<GcPlanner> planner_;  // It exists while this agent holds the lease.
};

}  // namespace rekindle
