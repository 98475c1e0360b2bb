#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"
#include "agent/cache/files/block_file.h"
#include "core/base/status.h"

namespace rekindle {

// Reads, writes and removes the block files under one NVMe folder. It only ever counts or removes
// regular files that are named as cache_folder.h says. A file appears whole or not at all, so
// processes may share a folder. Calls block, and errors name the path.
//
// Thread-safe, except that files of other namespaces can be removed only after List() has returned.
class FileStore {
 public:
  // Receives a batch of files, and returns false to stop the listing.
  using BatchFound = absl::FunctionRef<bool(std::vector<StoredFile>)>;

  // Touches no file.
  FileStore(std::filesystem::path root, BlockNamespace space);

  std::filesystem::path PathOf(const StoredFile& file) const;

  // Creates the root and reports its files in batches, this store's namespace first. On the way it
  // removes the partial files of dead writers, and corrects times that lie in the future. It goes
  // on after an error, and returns the first error. Call it only once.
  Status List(BatchFound found);
  std::optional<StoredFile> Find(const BlockKey& key) const;

  // `block` must have the namespace's block size, and must be page-aligned for direct I/O to be
  // used. Read() fails with NotFound if there is no such file, and with DataLoss if the file is not
  // exactly what was written for `key`.
  Status Read(const BlockKey& key, std::span<std::byte> block) const;
  Status Write(const BlockKey& key, std::span<const std::byte> block, absl::Time used) const;

  // Succeeds if the file is gone already.
  Status Remove(const StoredFile& file) const;
  // Sets the file's time of last use. Errors are ignored, since only the order of eviction after a
  // restart depends on it.
  void UpdateTime(const StoredFile& file) const;

 private:
  const std::filesystem::path root_;
  const BlockNamespace space_;
  const std::filesystem::path own_folder_;
  std::vector<std::filesystem::path> other_folders_;  // Indexed by StoredFile::space - 1.
};

// Fails with DataLoss if the header is damaged.
StatusOr<BlockHeader> ReadBlockHeader(const std::filesystem::path& path);

// Removes a partial file unless its writer is still alive. Returns true if it removed the file.
bool RemoveIfAbandoned(const std::filesystem::path& partial);

// Classifies an error from a FileStore, for the planner and the metrics.
CacheFault FaultOf(const Status& status);

}  // namespace rekindle
