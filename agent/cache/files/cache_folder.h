// The names in a cache folder: ROOT/NAMESPACE/SHARD/KEY.kv, as docs/cache.md gives them. Whatever
// is named otherwise, and any symbolic link, is somebody else's and is never reported.
#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "agent/cache/cache_plan.h"
#include "core/base/status.h"

namespace rekindle {

std::filesystem::path BlockPath(const std::filesystem::path& namespace_folder, const BlockKey& key);

// For mkostemps(), whose suffix is kPartialSuffix.
inline constexpr std::string_view kPartialSuffix = ".partial";
std::string PartialPathPattern(std::filesystem::path block_path);

// NFS says ESTALE of what another node has removed.
inline bool IsGone(int error_number) { return error_number == ENOENT || error_number == ESTALE; }

// Nothing unless `path` is a regular file.
std::optional<StoredFile> DescribeFile(const std::filesystem::path& path, const BlockKey& key);

struct FileUse {
  int64_t size_bytes = 0;
  absl::Time used;          // The modification time.
  absl::Time wanted_until;  // The access time: see age_limits.h.
};

// These give nothing unless it is a regular file. FreshUse() opens the file, which makes an NFS
// client fetch its times from the server.
std::optional<FileUse> UseOf(const struct stat& info);
std::optional<FileUse> CachedUse(const std::filesystem::path& path);
std::optional<FileUse> FreshUse(const std::filesystem::path& path);

// Returns `used`, the modification time of `path`, unless that lies seconds or more after `now`.
// Such a file would never grow old, so it is given the latest time at which it can really have been
// used, and that is returned.
absl::Time CorrectFutureTime(const std::filesystem::path& path, absl::Time used, absl::Time now);

// After this long, nobody is about to use an empty folder, or a file in the upkeep folder.
inline constexpr absl::Duration kAbandonedAge = absl::Hours(1);

// The namespaces under `root`, of any format version, sorted. These calls add their errors to
// `status` and go on. A folder that does not exist is empty.
std::vector<std::string> NamespaceNames(const std::filesystem::path& root, Status& status);

struct FolderEntry {
  std::filesystem::path path;
  StoredFile file;
  bool partial = false;  // Being written, or left by a writer that died.
};

std::vector<std::string> ShardNames(const std::filesystem::path& namespace_folder, Status& status);

// The files in one shard of a namespace. Of each, only the path and the key are filled in.
std::vector<FolderEntry> ListShard(const std::filesystem::path& shard_folder, Status& status);

// Where agents keep the lease and tallies of a shared volume. No other folder has it.
inline std::filesystem::path UpkeepFolder(const std::filesystem::path& root) {
  return root / "upkeep";
}

// Returns false as soon as `visit` does.
bool WalkNamespace(const std::filesystem::path& folder,
                   absl::FunctionRef<bool(const FolderEntry&)> visit, Status& status);

}  // namespace rekindle
