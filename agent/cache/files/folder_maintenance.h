// What `rekindle cache` does to a folder. All of it is safe beside running servers, to which a
// removed file is a miss. A file that goes meanwhile is no error.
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
  std::optional<BlockNamespace> space;  // Nothing if no file in it has a header that we can read.
  FileTotal blocks;
  FileTotal partial;
  absl::Time oldest_use = absl::InfiniteFuture();
  absl::Time newest_use = absl::InfinitePast();
};

struct VerifyResult {
  FileTotal whole;
  FileTotal damaged;
  FileTotal unchecked;  // Of another format version.
};

struct FolderGcRules {
  std::optional<absl::Time> unused_since;
  std::optional<int64_t> quota_bytes;  // The least recently used go first.
  bool remove_damaged = false;         // Reads every file.
};

struct FolderGcResult {
  FileTotal abandoned;  // Partial files.
  FileTotal expired;
  FileTotal damaged;
  FileTotal over_quota;
  FileTotal kept;
};

// Each does all that it can, and returns the first error. Only the last changes anything.
Status SummarizeFolder(const std::filesystem::path& root, std::vector<NamespaceSummary>& result);
// `damaged` gets a message that names the file.
Status VerifyFolder(const std::filesystem::path& root,
                    absl::FunctionRef<void(std::string_view)> damaged, VerifyResult& result);
Status CollectGarbage(const std::filesystem::path& root, const FolderGcRules& rules,
                      FolderGcResult& result);

}  // namespace rekindle
