#include "agent/cache/files/file_store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "absl/time/clock.h"
#include "agent/cache/files/block_io.h"
#include "agent/cache/files/cache_folder.h"

namespace rekindle {
namespace {

namespace fs = std::filesystem;

constexpr size_t kListBatchFiles = 256;

}  // namespace

FileStore::FileStore(fs::path root, BlockNamespace space)
    : root_(std::move(root)), space_(std::move(space)), own_folder_(root_ / space_.FolderName()) {}

fs::path FileStore::PathOf(const StoredFile& file) const {
  return BlockPath(file.space == 0 ? own_folder_ : other_folders_.at(file.space - 1), file.key);
}

// The batches are small, because a listing that reports nothing for a whole deadline counts as
// hung.
Status FileStore::List(BatchFound found) {
  Status status = MakeFolders(root_);
  for (const std::string& name : NamespaceNames(root_, status)) {
    if (name != own_folder_.filename()) other_folders_.push_back(root_ / name);
  }
  std::vector<StoredFile> files;
  for (int space = 0; space <= std::ssize(other_folders_); ++space) {
    const auto add = [&](const FolderEntry& entry) {
      if (entry.partial) {
        RemoveIfAbandoned(entry.path);
        return true;
      }
      files.push_back({entry.file.key, space, entry.file.size_bytes,
                       CorrectFutureTime(entry.path, entry.file.used, absl::Now())});
      return files.size() < kListBatchFiles || found(std::exchange(files, {}));
    };
    if (!WalkNamespace(space == 0 ? own_folder_ : other_folders_[space - 1], add, status)) break;
  }
  found(std::move(files));
  return status;
}

std::optional<StoredFile> FileStore::Find(const BlockKey& key) const {
  return DescribeFile(PathOf({.key = key}), key);
}

Status FileStore::Read(const BlockKey& key, std::span<std::byte> block) const {
  const fs::path path = PathOf({.key = key});
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW));
  if (file.get() < 0) return LastError(path);
  return WithContext(ReadBlock(file.get(), space_, key, block), path.native());
}

Status FileStore::Write(const BlockKey& key, std::span<const std::byte> block,
                        absl::Time used) const {
  const fs::path path = PathOf({.key = key});
  RETURN_IF_ERROR(MakeFolders(path.parent_path()));
  std::string partial = PartialPathPattern(path);
  const FileDescriptor file(mkostemps(partial.data(), kPartialSuffix.size(), O_CLOEXEC));
  if (file.get() < 0) return LastError(path);
  // The lock tells other processes that this file's writer is alive. If locking fails, the worst
  // that can happen is that one of them removes the file and rename() fails.
  flock(file.get(), LOCK_EX | LOCK_NB);

  Status status = WithContext(WriteBlock(file.get(), space_, key, block), path.native());
  futimens(file.get(), FileTimes(used).data());
  if (status.ok() && std::rename(partial.c_str(), path.c_str()) != 0) status = LastError(path);
  if (!status.ok()) unlink(partial.c_str());
  return status;
}

Status FileStore::Remove(const StoredFile& file) const {
  const fs::path path = PathOf(file);
  if (!DescribeFile(path, file.key)) return OkStatus();
  if (unlink(path.c_str()) != 0 && errno != ENOENT) return LastError(path);
  // Another namespace's folders are removed with their last file.
  if (file.space != 0 && rmdir(path.parent_path().c_str()) == 0) {
    rmdir(path.parent_path().parent_path().c_str());
  }
  return OkStatus();
}

void FileStore::UpdateTime(const StoredFile& file) const {
  utimensat(AT_FDCWD, PathOf(file).c_str(), FileTimes(file.used).data(), AT_SYMLINK_NOFOLLOW);
}

StatusOr<BlockHeader> ReadBlockHeader(const fs::path& path) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW));
  DiskPage first;
  const ssize_t size = file.get() < 0 ? -1 : read(file.get(), first.bytes.data(), kDiskPageBytes);
  if (size < 0) return LastError(path);
  if (size < kDiskPageBytes) return DataLoss("{}: it ends within its header", path.native());
  StatusOr<BlockHeader> header = DecodeHeader(first);
  RETURN_IF_ERROR(WithContext(header.status(), path.native()));
  return header;
}

// A writer locks its file, and the system releases the lock when the writer dies.
bool RemoveIfAbandoned(const fs::path& partial) {
  const FileDescriptor file(open(partial.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
  return file.get() >= 0 && flock(file.get(), LOCK_EX | LOCK_NB) == 0 &&
         unlink(partial.c_str()) == 0;
}

CacheFault FaultOf(const Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kNotFound:
      return CacheFault::kMissing;
    case absl::StatusCode::kDataLoss:
      return CacheFault::kCorrupt;
    case absl::StatusCode::kResourceExhausted:
      return CacheFault::kFull;
    case absl::StatusCode::kPermissionDenied:
      return CacheFault::kReadOnly;
    case absl::StatusCode::kUnimplemented:
      return CacheFault::kUnsupported;
    default:
      return CacheFault::kIo;
  }
}

}  // namespace rekindle
