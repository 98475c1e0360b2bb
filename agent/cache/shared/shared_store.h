#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "absl/time/time.h"
#include "agent/cache/files/block_file.h"
#include "agent/cache/files/cache_folder.h"
#include "core/base/status.h"

namespace rekindle {

// One model's block files on the volume that all agents see, named as FileStore names them. It
// relies only on what nfs(5) promises: a rename is atomic, and opening a file or folder fetches its
// attributes from the server. A client remembers a name as missing until its folder's attributes
// change, so a name counts as missing only after its folder has been opened.
//
// Thread-safe. Calls block, and errors name the path. Times are this agent's; files carry the
// volume's, so the nodes' clocks need not agree.
class SharedStore {
 public:
  // Touches no file. Each use of a block asks for it to be kept for `max_age`: see age_limits.h.
  SharedStore(std::filesystem::path root, BlockNamespace space,
              absl::Duration max_age = absl::InfiniteDuration());

  const std::filesystem::path& root() const { return root_; }
  std::string space_name() const { return folder_.filename(); }
  absl::Time VolumeTime(absl::Time ours) const {
    return ours + absl::Nanoseconds(clock_lead_ns_.load());
  }
  // The volume's clock showed `theirs` at `ours`.
  void SetClock(absl::Time theirs, absl::Time ours);

  // How many of a chain's `keys`, from their start, are there and were used after `cutoff`. It
  // bisects, so it may pass over a missing block.
  StatusOr<int> HeldRun(std::span<const BlockKey> keys, absl::Time cutoff) const;
  // Says whether the block is there. Its time of use never goes back.
  StatusOr<bool> MarkUsed(const BlockKey& key, absl::Time used) const;
  // As FileStore's. A damaged file is removed, so that it gets written again.
  Status Read(const BlockKey& key, std::span<std::byte> block) const;
  // Gives false, and writes nothing, if the block is there already.
  StatusOr<bool> Write(const BlockKey& key, std::span<const std::byte> block,
                       absl::Time used) const;

 private:
  // The file's times, by the volume's clock. Nothing if it is not there.
  StatusOr<std::optional<FileUse>> LastUse(const BlockKey& key) const;

  const std::filesystem::path root_;
  const BlockNamespace space_;
  const std::filesystem::path folder_;
  const absl::Duration wanted_for_;
  std::atomic<int64_t> clock_lead_ns_ = 0;
};

// Opens a file for reading, past whatever an NFS client has cached of its name or of the folders
// between it and `root`. Returns -1 and sets errno as open() does.
int OpenAfresh(const std::filesystem::path& root, const std::filesystem::path& path);

}  // namespace rekindle
