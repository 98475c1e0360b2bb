// The file operations that the NVMe disks and the shared volume have in common. All of them block.
#pragma once

#include <unistd.h>

#include <array>
#include <cstddef>
#include <ctime>
#include <filesystem>
#include <span>
#include <utility>

#include "absl/time/time.h"
#include "agent/cache/files/block_file.h"
#include "core/base/status.h"

namespace rekindle {

// Owns a file descriptor, which may be -1, and closes it.
class FileDescriptor {
 public:
  explicit FileDescriptor(int fd) : fd_(fd) {}
  FileDescriptor(const FileDescriptor&) = delete;
  FileDescriptor& operator=(const FileDescriptor&) = delete;
  ~FileDescriptor() {
    if (fd_ >= 0) close(fd_);
  }

  int get() const { return fd_; }
  // Returns false, with errno set, on an error. NFS may report a failed write only at this point.
  bool Close() { return close(std::exchange(fd_, -1)) == 0; }

 private:
  int fd_;
};

// Makes a status from errno. A file that another node has removed gives NotFound, like any other
// missing file.
Status LastError(const std::filesystem::path& path);

// Creates a folder and its parents. Unlike create_directories(), it gives only the owner access.
Status MakeFolders(const std::filesystem::path& folder);

// Returns the argument for futimens() or utimensat() that sets only the modification time.
std::array<timespec, 2> FileTimes(absl::Time used);

// These read and write a whole block file that is already open. Reading fails with DataLoss unless
// the file is exactly what was written for `key`. Writing needs no fsync, because a file that a
// power cut tears fails its checksum and is simply a miss.
Status ReadBlock(int fd, const BlockNamespace& space, const BlockKey& key,
                 std::span<std::byte> block);
Status WriteBlock(int fd, const BlockNamespace& space, const BlockKey& key,
                  std::span<const std::byte> block);

}  // namespace rekindle
