#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "core/base/status.h"

namespace rekindle::hub {

using OpenFile = std::unique_ptr<FILE, int (*)(FILE*)>;

// Opens a file with fopen's `mode`. If that mode may create the file, it creates the folders too.
StatusOr<OpenFile> Open(const std::filesystem::path& path, const char* mode);

// Manages one model's part of the download cache, which is laid out as huggingface_hub does it:
//   models--OWNER--NAME/blobs/HASH             a file's bytes, once complete and verified
//   models--OWNER--NAME/snapshots/COMMIT/FILE  a link to its blob
//   models--OWNER--NAME/refs/REVISION          the commit of a branch or tag
//   .locks/models--OWNER--NAME/HASH.lock       held, with flock, by whoever writes that blob
// Every name given to it must have passed its check in names.h. Threads and processes may share it.
class RepoCache {
 public:
  RepoCache(const std::filesystem::path& cache, const std::string& id);

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path Blob(const std::string& hash) const { return folder_ / "blobs" / hash; }
  std::filesystem::path Snapshot(const std::string& commit) const {
    return folder_ / "snapshots" / commit;
  }

  std::optional<std::string> CommitOf(const std::string& revision) const;
  // Points `revision` at `commit`. It writes nothing if that is so already, so a complete cache may
  // be read-only.
  Status SetCommit(const std::string& revision, const std::string& commit) const;

  // Waits for the lock `name`. The lock is held until the returned file is closed or the process
  // dies.
  StatusOr<OpenFile> Lock(const std::string& name) const;

  // Links a blob into a snapshot. The caller must hold the blob's lock.
  Status Link(const std::string& commit, const std::string& name, const std::string& hash) const;

 private:
  const std::filesystem::path folder_;
};

}  // namespace rekindle::hub
