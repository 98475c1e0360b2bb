// How many agents keep one volume to its quota, with no lock and no common clock.
//
// Each writer publishes a tally of what it has written. The holder of the lease adds the tallies to
// its count of the volume, removes files until that is within the quota, and then says in the lease
// how much of each tally it has cleared. A writer is never more than its allowance ahead of that.
// So the volume exceeds its quota by at most one allowance for each writer, whatever the holder
// does. Two holders at once remove the same files, and do no harm.
//
// The exception is an agent that stops. It cannot wait for a holder that is slow or dead, so it
// writes first and has its tally cleared afterwards.
//
// Nothing here owns a thread, file or clock: SharedVolumeGc drives it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"

namespace rekindle {

// At most 1/64 of the quota and 4 GiB, but at least 4 files. It shrinks as writers join, so that
// all together have 1/16 of the quota.
int64_t AllowanceBytes(int64_t quota_bytes, int64_t file_bytes, int writers);

struct WriterTally {
  int64_t written_bytes = 0;  // Since the writer started.
  int64_t cleared_bytes = 0;  // As far as it has heard.

  std::string Encode() const;
  static std::optional<WriterTally> Decode(std::string_view text);
  friend bool operator==(const WriterTally&, const WriterTally&) = default;
};

// The count of the volume as of the last time that it was within its quota.
struct VolumeUsage {
  int64_t used_bytes = 0;
  std::map<std::string, int64_t> cleared_bytes;  // By writer.
};

struct GcLease {
  std::string holder;  // Empty once it has been given up.
  int64_t beat = 0;    // Grows with each renewal.
  VolumeUsage census;
  // The age of the last file that was removed, if that was for want of room. Otherwise zero.
  absl::Duration turnover{};

  std::string Encode() const;
  static std::optional<GcLease> Decode(std::string_view text);
};

// Says who may hold the lease. It has run out once this agent has seen it unchanged for its whole
// time, by this agent's own clock, so no other clock matters. A third of that time is enough for an
// agent that is stopping, or that has seen no holder renew it: there the holder has mostly died.
class LeaseObserver {
 public:
  LeaseObserver(std::string self, absl::Duration lease_time)
      : self_(std::move(self)), lease_time_(lease_time) {}

  // `lease` has just been read.
  bool MayHold(const GcLease& lease, absl::Time now, bool stopping = false);

 private:
  const std::string self_;
  const absl::Duration lease_time_;
  std::string holder_;
  int64_t beat_ = 0;
  std::optional<absl::Time> since_;
  bool has_changed_ = false;
};

// The holder's count of the volume, and its choice of what goes: each file that expires, and the
// oldest file of any model while the volume is over its quota. A walk of all files finds those and
// corrects the count. It may take minutes, and goes shard by shard while tallies are counted and
// files removed.
class GcPlanner {
 public:
  static constexpr int kShards = 256;

  // From each walk it keeps the `most_victims` oldest files, and a quarter as many of those that
  // expire first.
  GcPlanner(VolumeUsage inherited, absl::Duration lease_time,
            size_t most_victims = size_t{1} << 20);

  // Returns the writers that have been idle for so long that their tallies should be removed.
  std::vector<std::string> Count(const std::map<std::string, WriterTally>& tallies, absl::Time now);

  bool WantsWalk(int64_t quota_bytes, absl::Time now) const;
  // Says that the age limits have changed, which calls for another walk.
  void LimitsChanged() { limits_changed_ = true; }
  void BeginWalk(absl::Time now);
  // The shard whose files, in all namespaces, are to be reported next. Nothing between walks.
  std::optional<int> shard() const { return shard_; }
  void SawBlock(const StoredFile& file, absl::Time expiry = absl::InfiniteFuture());
  void SawPartial(int64_t size_bytes) { walked_bytes_ += size_bytes; }
  void EndShard(absl::Time now);

  // The next file to remove because the volume is over its quota, and the next that has expired by
  // `now`. If it has been used since the walk it stays, and otherwise Removed() follows.
  std::optional<StoredFile> TakeVictim(int64_t quota_bytes);
  std::optional<StoredFile> TakeExpired(absl::Time now);
  void Removed(const StoredFile& file);

  // Clears what has been counted, if the volume is within its quota.
  const VolumeUsage& Settle(int64_t quota_bytes);
  int64_t used_bytes() const { return used_bytes_; }
  // As of the last walk. Nothing if that found no file.
  std::optional<int64_t> mean_file_bytes() const { return mean_file_bytes_; }
  int writers() const { return static_cast<int>(writers_.size()); }
  // Whether a walk is under way, or somebody has written of late.
  bool Busy(absl::Time now) const { return shard_ || now - last_write_ < lease_time_ / 5; }

 private:
  struct Writer {
    int64_t counted_bytes = 0;
    std::optional<absl::Time> last_write;
  };

  struct Expiring {
    StoredFile file;
    absl::Time expiry;
  };

  bool WasRemoved(const StoredFile& file) const {
    return removed_.contains({file.space, file.key});
  }
  void ForgetRemoved();

  const absl::Duration lease_time_;
  const size_t most_victims_;
  VolumeUsage census_;
  int64_t used_bytes_;
  std::map<std::string, Writer> writers_;
  absl::Time last_write_ = absl::InfinitePast();
  bool written_since_walk_ = false;

  std::vector<StoredFile> victims_;  // The oldest is last.
  size_t younger_victims_ = 0;  // How many of them are in the newer half of all that the walk saw.
  bool more_than_victims_ = false;
  std::vector<Expiring> expiring_;  // The first to expire is last.
  bool more_than_expiring_ = false;
  bool limits_changed_ = false;
  // Since the last walk began or ended. Either list may still have them.
  absl::flat_hash_set<std::pair<int, BlockKey>> removed_;
  std::optional<int64_t> mean_file_bytes_;
  std::optional<absl::Time> walk_ended_;
  absl::Duration walk_time_;

  std::optional<int> shard_;
  absl::Time walk_began_;
  int64_t walked_bytes_ = 0;
  size_t walked_files_ = 0;
  std::vector<StoredFile> oldest_;  // A heap, with the newest on top.
  std::vector<Expiring> soonest_;   // A heap, with the last to expire on top.
};

}  // namespace rekindle
