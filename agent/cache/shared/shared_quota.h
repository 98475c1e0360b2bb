// The rules by which several agents keep one volume to its quota, with no lock and no common clock.
//
// Each agent that writes publishes a tally, which is the number of bytes that it has written. One
// agent holds a lease, and collects the garbage. It adds the tallies to its count of the volume and
// removes files until that is within the quota. It then records in the lease how much of each tally
// it has made room for, which is called clearing the tally. A writer's tally is never more than a
// fixed allowance ahead of what has been cleared. So the volume exceeds its quota by at most one
// allowance for each writer, whatever the holder does. If two agents hold the lease at once, they
// remove the same files, and do no harm.
//
// The exception is an agent that stops. It cannot wait for a holder that is slow or dead, so it
// writes first and has its tally cleared afterwards.
//
// Nothing here owns a thread, file or clock, or is thread-safe. SharedVolumeGc drives it.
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

// Returns one writer's allowance. It is at most 1/64 of the quota and 4 GiB, but at least 4 files.
// It shrinks as writers join, so that all of them together have 1/16 of the quota.
int64_t AllowanceBytes(int64_t quota_bytes, int64_t file_bytes, int writers);

struct WriterTally {
  int64_t written_bytes = 0;  // Since the writer started.
  int64_t cleared_bytes = 0;  // The cleared part, as the writer last read it in the lease.

  std::string Encode() const;
  static std::optional<WriterTally> Decode(std::string_view text);
  friend bool operator==(const WriterTally&, const WriterTally&) = default;
};

// The holder's count of the volume, as of the last time that the volume was within its quota.
struct VolumeUsage {
  int64_t used_bytes = 0;
  std::map<std::string, int64_t> cleared_bytes;  // By writer.
};

struct GcLease {
  std::string holder;    // It is empty once the lease has been given up.
  int64_t renewals = 0;  // The file calls this "beat".
  VolumeUsage usage;
  // The turnover is the age at which files leave a full volume. It is measured on the last file
  // that was removed to make room, and is zero if files are not being removed for that reason.
  absl::Duration turnover{};

  std::string Encode() const;
  static std::optional<GcLease> Decode(std::string_view text);
};

// Decides whether this agent may hold the lease. A lease has run out once this agent has seen it
// unchanged for `lease_time` by its own clock, so no other clock matters. An agent that is
// stopping, or that has never seen the lease renewed, waits only 30% of that time, because then the
// holder is most likely dead.
class LeaseObserver {
 public:
  LeaseObserver(std::string self, absl::Duration lease_time)
      : self_(std::move(self)), lease_time_(lease_time) {}

  // Call it each time that the lease has been read.
  bool MayHold(const GcLease& lease, absl::Time now, bool stopping = false);

 private:
  const std::string self_;
  const absl::Duration lease_time_;
  std::string holder_;
  int64_t renewals_ = 0;
  std::optional<absl::Time> since_;
  bool has_changed_ = false;
};

// Keeps the lease holder's count of the volume, and chooses the files to remove. Those are each
// file that expires, and the oldest files of any model (the victims) while the volume is over its
// quota. A walk of all files finds both kinds and corrects the count. A walk may take minutes, so
// it goes one shard at a time, while tallies are still counted and files removed. A file's shard is
// the first byte of its key.
class GcPlanner {
 public:
  static constexpr int kShards = 256;

  // From each walk it keeps the `max_victims` oldest files, and a quarter as many of those that
  // expire first.
  GcPlanner(VolumeUsage inherited, absl::Duration lease_time, size_t max_victims = size_t{1} << 20);

  // Adds what the writers have written since the last call. Returns those that have been idle for
  // so long that their tallies should be removed.
  std::vector<std::string> Count(const std::map<std::string, WriterTally>& tallies, absl::Time now);

  bool WantsWalk(int64_t quota_bytes, absl::Time now) const;
  // Says that the age limits have changed, which calls for another walk.
  void LimitsChanged() { limits_changed_ = true; }
  void BeginWalk(absl::Time now);
  // Returns the shard whose files, in all namespaces, are to be reported next, or nothing between
  // walks.
  std::optional<int> shard() const { return shard_; }
  void SawBlock(const StoredFile& file, absl::Time expiry = absl::InfiniteFuture());
  void SawPartial(int64_t size_bytes) { walked_bytes_ += size_bytes; }
  void EndShard(absl::Time now);

  // These return the next file to remove because the volume is over its quota, and the next that
  // has expired by `now`. The caller leaves the file if it has been used since the walk, and
  // otherwise removes it and calls Removed().
  std::optional<StoredFile> TakeVictim(int64_t quota_bytes);
  std::optional<StoredFile> TakeExpired(absl::Time now);
  void Removed(const StoredFile& file);

  // Clears the tallies as far as they have been counted, if the volume is within its quota. Returns
  // what the lease should say.
  const VolumeUsage& ClearTallies(int64_t quota_bytes);
  int64_t used_bytes() const { return used_bytes_; }
  // Returns the mean size of a file as of the last walk, or nothing if that found no file.
  std::optional<int64_t> mean_file_bytes() const { return mean_file_bytes_; }
  int writers() const { return static_cast<int>(writers_.size()); }
  // Returns whether a walk is under way, or some agent has written lately.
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
  const size_t max_victims_;
  VolumeUsage usage_;
  int64_t used_bytes_;
  std::map<std::string, Writer> writers_;
  absl::Time last_write_ = absl::InfinitePast();
  bool written_since_walk_ = false;

  std::vector<StoredFile> victims_;  // The oldest is last.
  // How many of the victims are in the newer half of all the files that the walk saw.
  size_t younger_victims_ = 0;
  bool more_than_victims_ = false;   // The walk saw more files than `victims_` could keep.
  std::vector<Expiring> expiring_;   // The first to expire is last.
  bool more_than_expiring_ = false;  // The walk saw more of those than `expiring_` could keep.
  bool limits_changed_ = false;
  // The files that were removed since a walk last began or ended. The two lists above may still
  // have them.
  absl::flat_hash_set<std::pair<int, BlockKey>> removed_;
  std::optional<int64_t> mean_file_bytes_;
  std::optional<absl::Time> walk_ended_;
  absl::Duration walk_time_;

  // The rest describes the walk in progress.
  std::optional<int> shard_;
  absl::Time walk_began_;
  int64_t walked_bytes_ = 0;
  size_t walked_files_ = 0;
  std::vector<StoredFile> oldest_;  // A heap, with the newest on top.
  std::vector<Expiring> soonest_;   // A heap, with the last to expire on top.
};

}  // namespace rekindle
