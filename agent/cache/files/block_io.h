// The system calls that local disks and the shared volume have in common. All of them block.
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

class FileDescriptor {
 public:
  explicit FileDescriptor(int fd) : fd_(fd) {}
  FileDescriptor(const FileDescriptor&) = delete;
  FileDescriptor& operator=(const FileDescriptor&) = delete;
  ~FileDescriptor() {
    if (fd_ >= 0) close(fd_);
  }

  int get() const { return fd_; }
  // Returns false, with errno set, on an error. NFS may report that of a write only now.
  bool Close() { return close(std::exchange(fd_, -1)) == 0; }

 private:
  int fd_;
};

// From errno. A file that another node has removed is NotFound, like any that is missing.
Status LastError(const std::filesystem::path& path);

// Unlike create_directories(), for the owner only.
Status MakeFolders(const std::filesystem::path& folder);

// For futimens() and utimensat().
std::array<timespec, 2> FileTimes(absl::Time used);

// As FileStore's Read() and Write(), on an open file. There is no fsync: what a power cut tears
// fails its checksum, and is a miss.
Status ReadBlock(int fd, const BlockNamespace& space, const BlockKey& key,
                 std::span<std::byte> block);
Status WriteBlock(int fd, const BlockNamespace& space, const BlockKey& key,
                  std::span<const std::byte> block);

}  // namespace rekindle
