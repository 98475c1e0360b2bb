// Names, lists and inspects the files in a cache folder. A block lies at
// ROOT/NAMESPACE/SHARD/KEY.kv, where SHARD is the first two hex digits of the key. While it is
// being written it is a partial file, with a temporary name. Anything that is named otherwise, and
// any symbolic link, belongs to somebody else and is never reported. The calls block.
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

inline constexpr std::string_view kPartialSuffix = ".partial";
// Returns the mkostemps() template for a block's partial file. It ends in kPartialSuffix.
std::string PartialPathPattern(std::filesystem::path block_path);

// NFS reports ESTALE for a file that another node has removed.
inline bool IsGone(int error_number) { return error_number == ENOENT || error_number == ESTALE; }

// Returns nothing unless `path` is a regular file.
std::optional<StoredFile> DescribeFile(const std::filesystem::path& path, const BlockKey& key);

struct FileUse {
  int64_t size_bytes = 0;
  absl::Time used;          // The block's last use, which is kept as the modification time.
  absl::Time wanted_until;  // This is kept as the access time; see shared/age_limits.h.
};

// These return nothing unless the file is a regular one. CachedUse() may get its answer from an NFS
// client's cache. FreshUse() opens the file, which makes the client ask the server.
std::optional<FileUse> UseOf(const struct stat& info);
std::optional<FileUse> CachedUse(const std::filesystem::path& path);
std::optional<FileUse> FreshUse(const std::filesystem::path& path);

// Returns `used`, the modification time of `path`, unless that is more than a few seconds after
// `now`. A file from the future would never grow old, so it is given the latest time at which it
// can really have been used, and that time is returned.
absl::Time CorrectFutureTime(const std::filesystem::path& path, absl::Time used, absl::Time now);

// An empty folder, or a file in the upkeep folder, counts as abandoned after this long without use.
inline constexpr absl::Duration kAbandonedAge = absl::Hours(1);

// Returns the sorted names of the namespaces under `root`, of any format version. This and the
// other listing functions add their errors to `status` and go on. They treat a folder that does not
// exist as empty.
std::vector<std::string> NamespaceNames(const std::filesystem::path& root, Status& status);

struct FolderEntry {
  std::filesystem::path path;
  StoredFile file;
  bool partial = false;  // The file is being written, or was left by a writer that died.
};

std::vector<std::string> ShardNames(const std::filesystem::path& namespace_folder, Status& status);

// Lists the files in one shard of a namespace, without their sizes and times.
std::vector<FolderEntry> ListShard(const std::filesystem::path& shard_folder, Status& status);

// Returns the folder in which agents coordinate a shared volume's garbage collection. Only a shared
// volume has one.
inline std::filesystem::path UpkeepFolder(const std::filesystem::path& root) {
  return root / "upkeep";
}

// Visits every file of a namespace, with its size and time. It stops and returns false as soon as
// `visit` returns false.
bool WalkNamespace(const std::filesystem::path& folder,
                   absl::FunctionRef<bool(const FolderEntry&)> visit, Status& status);

}  // namespace rekindle
