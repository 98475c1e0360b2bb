// Reads the files of a model folder, and recognises the other formats that users commonly supply.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "core/base/status.h"

namespace rekindle {

// An open file that can be read at any offset. It is not memory-mapped, because a mapped file that
// shrinks, or whose volume fails, kills the process. Errors name the path. Thread-safe.
//
// Holding the file open makes a rename harmless, but not a write in place, and file times do not
// reveal every write. So it keeps a checksum of each range that it has returned, and fails with
// kAborted if it later finds other bytes there.
class ModelFile {
 public:
  static StatusOr<std::shared_ptr<const ModelFile>> Open(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  // Returns the file's attributes as they were when it was opened.
  const struct stat& attributes() const { return attributes_; }
  int64_t size_bytes() const { return attributes_.st_size; }

  // Fills all of `bytes`.
  Status Read(int64_t offset, std::span<std::byte> bytes) const;

  // Returns hex digits that depend on all that Read() has returned so far, and on nothing else.
  std::string FingerprintOfReads() const;
  // Returns the file's SHA-256 in hex. Fails if the file no longer holds all that Read() has
  // returned so far.
  StatusOr<std::string> HashContent() const;

  // Fails with kAborted if the path now leads to another file, or to none.
  Status CheckNotReplaced() const;

 private:
  using Range = std::pair<int64_t, int64_t>;  // The first byte, and the one after the last.

  ModelFile() = default;

  Status ReadUnrecorded(int64_t offset, std::span<std::byte> bytes) const;
  Status Changed() const;

  std::filesystem::path path_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_{nullptr, std::fclose};
  struct stat attributes_ {};
  mutable std::mutex mutex_;
  mutable std::map<Range, uint64_t> checksums_;
};

// Returns the error for a `folder` that lacks the file `name`. It says what is there instead, if
// that is a known format.
Status MissingModelFile(const std::filesystem::path& folder, std::string_view name);

}  // namespace rekindle
