#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "agent/cache/files/cache_folder.h"
#include "agent/cache/shared/age_limits.h"
#include "agent/cache/shared/free_space_limit.h"
#include "agent/cache/shared/shared_plan.h"
#include "agent/cache/shared/shared_quota.h"
#include "agent/cache/shared/shared_store.h"

namespace rekindle {

// One agent's part in keeping the shared volume to its quota and its age limits: the files behind
// shared_quota.h and age_limits.h. Calls block. One thread at a time calls it.
class SharedVolumeGc {
 public:
  struct Rules {
    int64_t quota_bytes = 0;
    int64_t file_bytes = 0;
    absl::Duration max_age = absl::InfiniteDuration();
    std::string pool;
    absl::Duration lease_time;
  };

  // Touches no file. `store` outlives this. `clock` never jumps, and gives the store's times.
  SharedVolumeGc(SharedStore& store, const Rules& rules, std::function<absl::Time()> clock);

  // Publishes this agent's age limit and tally, and reads the lease. If it holds the lease, it also
  // collects for a small part of the lease's time, and renews the lease or, if it is leaving, gives
  // it up. On a volume that lacks an operation it fails with Unimplemented and does none of that.
  Status Round(const WriterState& writer);
  const GcStatus& news() const { return news_; }

 private:
  StatusOr<std::string> ReadNote(const std::string& name) const;
  Status WriteNote(const std::string& name, std::string_view text);
  Status Check();
  Status PublishAgeLimit();
  Status PublishTally(int64_t written_bytes);
  void Hear(const GcLease& lease);
  Status Collect(GcLease& lease);
  Status CountTallies();
  Status ReadAgeLimits();
  int64_t QuotaThatFits();
  bool IsLitter(const std::filesystem::path& path) const;
  Status BeginWalk();
  Status Walk(absl::Time until);
  void See(int space, const FolderEntry& entry, Status& status);
  Status RemoveVictims(int64_t quota_bytes, absl::Time until, absl::Duration& turnover);
  // Applies CorrectFutureTime() to what was read of `path`.
  std::optional<FileUse> Corrected(const std::filesystem::path& path,
                                   std::optional<FileUse> use) const;
  absl::Time Expiry(int space, const FileUse& use) const;
  // Returns false if the file stays because it has been used, or cannot be removed.
  bool RemoveIfExpired(const StoredFile& file, Status& status);

  SharedStore& store_;
  const Rules rules_;
  const std::function<absl::Time()> clock_;
  const std::filesystem::path folder_;
  const std::string name_;
  const std::string age_note_;
  bool age_limit_published_ = false;
  Status checked_;  // The answer of CheckVolume(), which stands until `check_at_`.
  absl::Time check_at_ = absl::InfinitePast();
  LeaseObserver watch_;
  AgeLimits age_limits_;
  bool any_expired_ = false;  // In this round.
  bool out_of_room_ = false;  // The volume has refused a block or a note of this agent's.
  FreeSpaceLimit room_;
  GcStatus news_;
  std::optional<WriterTally> published_;
  absl::Time published_at_ = absl::InfinitePast();

  std::optional<GcPlanner> collector_;             // While it holds the lease.
  std::vector<std::filesystem::path> namespaces_;  // As StoredFile::space numbers them.
  std::multimap<int, int> unlisted_;               // The walk's shards, and namespaces with them.
  std::vector<FolderEntry> unseen_;                // The rest of the last listing,
  int unseen_space_ = 0;                           // and its namespace.
};

}  // namespace rekindle
