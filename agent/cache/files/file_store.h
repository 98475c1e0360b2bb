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

// Block files under one folder, as ROOT/NAMESPACE/SHARD/KEY.kv. Only a regular file with such a
// name, or with that of one being written, is ever counted or removed. A file appears whole or not
// at all, so processes may share a folder. Calls block, and errors name the path.
//
// Thread-safe, except that files of other namespaces can be removed only after List() has returned.
class FileStore {
 public:
  // Returns false to stop the listing.
  using BatchFound = absl::FunctionRef<bool(std::vector<StoredFile>)>;

  // Touches no file.
  FileStore(std::filesystem::path root, BlockNamespace space);

  std::filesystem::path PathOf(const StoredFile& file) const;

  // Creates the root, reports its files in batches, our namespace first, removes what dead
  // writers left, and corrects times that lie in the future. It goes on after an error, and returns
  // the first. Call it once.
  Status List(BatchFound found);
  std::optional<StoredFile> Find(const BlockKey& key) const;

  // `block` has the namespace's size, and is page-aligned if direct I/O is to be used.
  // NotFound if there is no such file, DataLoss if it is not exactly what was written for `key`.
  Status Read(const BlockKey& key, std::span<std::byte> block) const;
  Status Write(const BlockKey& key, std::span<const std::byte> block, absl::Time used) const;

  // It is no error if the file is gone.
  Status Remove(const StoredFile& file) const;
  // Only the order of eviction depends on this, so it cannot fail.
  void UpdateTime(const StoredFile& file) const;

 private:
  const std::filesystem::path root_;
  const BlockNamespace space_;
  const std::filesystem::path own_folder_;
  std::vector<std::filesystem::path> other_folders_;  // Of namespaces 1, 2, ...
};

// Fails with DataLoss if the header is damaged.
StatusOr<BlockHeader> ReadBlockHeader(const std::filesystem::path& path);

// Removes a partial file unless its writer lives. Returns whether it did.
bool RemoveIfAbandoned(const std::filesystem::path& partial);

// What an error from a FileStore counts as.
CacheFault FaultOf(const Status& status);

}  // namespace rekindle
