#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "agent/cache/files/block_file.h"
#include "agent/cache/shared/volume_files.h"

namespace rekindle {

// The shared volume as a mounted file system. Block files are named as FileStore names them, and
// errors name the path. VolumeFiles gives the threading rules.
//
// It relies only on what nfs(5) promises: a rename is atomic, and opening a file or folder fetches
// its attributes from the server. An NFS client remembers a name as missing until its folder's
// attributes change, so a name counts as missing only after its folder has been opened.
class MountedVolume final : public VolumeFiles {
 public:
  // These have the meanings of the fields of the same names in CacheOptions.
  struct Options {
    absl::Duration max_age = absl::InfiniteDuration();
    std::string pool{};
    absl::Duration lease_time = absl::Seconds(10);
  };

  // Touches no file. `clock` gives the agent's time, and never jumps.
  MountedVolume(std::filesystem::path root, BlockNamespace space, const Options& options,
                std::function<absl::Time()> clock);

  // Records that the volume's clock showed `volume_time` at `agent_time`.
  void SetClock(absl::Time volume_time, absl::Time agent_time);

  absl::Time Now() const override { return clock_(); }
  absl::Time VolumeTime(absl::Time agent_time) const override {
    return agent_time + absl::Nanoseconds(clock_lead_ns_.load());
  }
  StatusOr<std::optional<FileUse>> Stat(const BlockKey& key) override;
  void SetTimes(const BlockKey& key, absl::Time used, absl::Time wanted_until) override;
  Status Read(const BlockKey& key, std::span<std::byte> block) override;
  Status Create(const BlockKey& key, std::span<const std::byte> block, absl::Time used,
                absl::Time wanted_until) override;

  const std::string& agent_name() const override { return agent_name_; }
  Status Prepare() override;
  bool IsReachable() override;
  std::optional<FreeSpace> MeasureFreeSpace() override;
  StatusOr<AgeLimits> ReadAgeLimits() override;

  // ListNotes() and WalkStep() also remove the unfinished files that dead agents have left behind.
  std::vector<std::string> ListNotes(Status& status) override;
  bool WalkStep(int shard, absl::FunctionRef<void(const WalkedFile&)> found,
                Status& status) override;

  StatusOr<std::string> ReadNote(const std::string& name) override;
  Status WriteNote(const std::string& name, std::string_view text) override;
  void RemoveNote(const std::string& name) override;
  Status BeginWalk() override;
  const std::string& SpaceName(int space) const override { return space_names_[space]; }
  std::optional<FileUse> StatAgain(const StoredFile& file) override;
  Status Remove(const StoredFile& file) override;

 private:
  Status CheckOperations();
  Status PublishAgeLimit();
  bool IsAbandoned(const std::filesystem::path& path) const;
  // Applies CorrectFutureTime() to `use`, which was read from `path`.
  std::optional<FileUse> Corrected(const std::filesystem::path& path,
                                   std::optional<FileUse> use) const;
  std::filesystem::path PathOf(const StoredFile& file) const {
    return BlockPath(root_ / space_names_[file.space], file.key);
  }

  const std::filesystem::path root_;
  const BlockNamespace space_;
  const std::filesystem::path block_folder_;
  const std::filesystem::path note_folder_;
  const absl::Duration lease_time_;
  const std::function<absl::Time()> clock_;
  const std::string agent_name_;
  const std::string age_note_;
  std::atomic<int64_t> clock_lead_ns_ = 0;

  bool age_limit_published_ = false;
  Status checked_;  // The answer of CheckVolume(), which stands until `check_at_`.
  absl::Time check_at_ = absl::InfinitePast();

  std::vector<std::string> space_names_;  // By StoredFile::space.
  std::multimap<int, int> unlisted_;      // The shard and namespace of each folder left to list.
  std::vector<FolderEntry> listed_;       // The entries of the last listing that are left to visit.
  int listed_space_ = 0;
};

}  // namespace rekindle
