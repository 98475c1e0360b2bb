// The operations of the `rekindle cache` command. They are safe while servers use the folder,
// because a server treats a removed file as a miss. A file that disappears during an operation is
// no error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "agent/cache/files/block_file.h"
#include "core/base/status.h"

namespace rekindle {

struct FileTotal {
  int64_t files = 0;
  int64_t size_bytes = 0;

  void Add(int64_t file_bytes) {
    ++files;
    size_bytes += file_bytes;
  }
};

struct NamespaceSummary {
  std::string name;
  std::optional<BlockNamespace> space;  // Empty if no file in it has a readable header.
  FileTotal blocks;
  FileTotal partial;
  absl::Time oldest_use = absl::InfiniteFuture();
  absl::Time newest_use = absl::InfinitePast();
};

struct VerifyResult {
  FileTotal whole;
  FileTotal damaged;
  FileTotal unchecked;  // Files of another format version.
};

struct FolderGcRules {
  std::optional<absl::Time> unused_since;  // Files last used at this time or before are removed.
  std::optional<int64_t> quota_bytes;      // Beyond it, the least recently used files are removed.
  bool remove_damaged = false;             // Finding damaged files means reading every file.
};

struct FolderGcResult {
  FileTotal abandoned;  // Partial files whose writers have died.
  FileTotal expired;
  FileTotal damaged;
  FileTotal over_quota;
  FileTotal kept;
};

// Each of these goes on after an error, and returns the first one. Only CollectGarbage() changes
// the folder.
Status SummarizeFolder(const std::filesystem::path& root, std::vector<NamespaceSummary>& result);
// For each damaged file, `damaged` receives a message that names it.
Status VerifyFolder(const std::filesystem::path& root,
                    absl::FunctionRef<void(std::string_view)> damaged, VerifyResult& result);
Status CollectGarbage(const std::filesystem::path& root, const FolderGcRules& rules,
                      FolderGcResult& result);

}  // namespace rekindle
