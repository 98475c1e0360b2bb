#include "agent/cache/shared/shared_store.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "agent/cache/files/block_io.h"
#include "agent/cache/files/cache_folder.h"

namespace rekindle {
namespace {

namespace fs = std::filesystem;

// Stands for no age limit in a file's access time, which some file systems keep in 32 bits.
constexpr absl::Duration kLongestWanted = absl::Hours(10 * 365 * 24);

// Only the order of eviction depends on this, and a read-only volume evicts nothing.
void SetTimes(const fs::path& path, absl::Time used, absl::Time wanted_until) {
  const std::array times = {absl::ToTimespec(wanted_until), absl::ToTimespec(used)};
  utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
}

// Says whether it exists.
bool RefreshFolder(const fs::path& root, const fs::path& folder) {
  const auto opens = [&] {
    return FileDescriptor(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).get() >= 0;
  };
  if (opens()) return true;
  const bool under_root = folder.native().size() > root.native().size();
  return under_root && RefreshFolder(root, folder.parent_path()) && opens();
}

}  // namespace

int OpenAfresh(const fs::path& root, const fs::path& path) {
  constexpr int kFlags = O_RDONLY | O_CLOEXEC | O_NOFOLLOW;
  const int fd = open(path.c_str(), kFlags);
  if (fd >= 0 || !IsGone(errno)) return fd;
  if (RefreshFolder(root, path.parent_path())) return open(path.c_str(), kFlags);
  errno = ENOENT;
  return -1;
}

SharedStore::SharedStore(fs::path root, BlockNamespace space, absl::Duration max_age)
    : root_(std::move(root)),
      space_(std::move(space)),
      folder_(root_ / space_.FolderName()),
      wanted_for_(std::min(max_age, kLongestWanted)) {}

// A reading is only as exact as the server is quick, so small changes are noise.
void SharedStore::SetClock(absl::Time theirs, absl::Time ours) {
  if (absl::AbsDuration(theirs - VolumeTime(ours)) < absl::Seconds(1)) return;
  clock_lead_ns_ = absl::ToInt64Nanoseconds(theirs - ours);
}

StatusOr<std::optional<FileUse>> SharedStore::LastUse(const BlockKey& key) const {
  const fs::path path = BlockPath(folder_, key);
  const FileDescriptor file(OpenAfresh(root_, path));
  struct stat info {};
  if (file.get() >= 0 && fstat(file.get(), &info) == 0) {
    return UseOf(info);
  }
  if (!IsGone(errno) && errno != ELOOP) return LastError(path);
  return std::optional<FileUse>();
}

// Most prompts have none of their new blocks there, so the first is tried first.
StatusOr<int> SharedStore::HeldRun(std::span<const BlockKey> keys, absl::Time cutoff) const {
  int low = 0;
  int high = static_cast<int>(keys.size());
  for (int probe = 0; low < high; probe = (low + high) / 2) {
    ASSIGN_OR_RETURN(const std::optional<FileUse> last, LastUse(keys[probe]));
    if (last && last->used > VolumeTime(cutoff)) {
      low = probe + 1;
    } else {
      high = probe;
    }
  }
  return low;
}

StatusOr<bool> SharedStore::MarkUsed(const BlockKey& key, absl::Time used) const {
  ASSIGN_OR_RETURN(const std::optional<FileUse> last, LastUse(key));
  if (!last) return false;
  const absl::Time time = VolumeTime(used);
  if (last->used < time || last->wanted_until < time + wanted_for_) {
    SetTimes(BlockPath(folder_, key), std::max(last->used, time),
             std::max(last->wanted_until, time + wanted_for_));
  }
  return true;
}

Status SharedStore::Read(const BlockKey& key, std::span<std::byte> block) const {
  const fs::path path = BlockPath(folder_, key);
  FileDescriptor file(OpenAfresh(root_, path));
  if (file.get() < 0) return LastError(path);
  const Status status = ReadBlock(file.get(), space_, key, block);
  file.Close();  // NFS would keep an open file under another name.
  if (absl::IsDataLoss(status)) unlink(path.c_str());
  return WithContext(status, path.native());
}

StatusOr<bool> SharedStore::Write(const BlockKey& key, std::span<const std::byte> block,
                                  absl::Time used) const {
  ASSIGN_OR_RETURN(const bool exists, MarkUsed(key, used));
  if (exists) return false;
  const fs::path path = BlockPath(folder_, key);
  RETURN_IF_ERROR(MakeFolders(path.parent_path()));
  std::string partial = PartialPathPattern(path);
  FileDescriptor file(mkostemps(partial.data(), kPartialSuffix.size(), O_CLOEXEC));
  if (file.get() < 0) return LastError(path);

  Status status = WithContext(WriteBlock(file.get(), space_, key, block), path.native());
  if (!file.Close()) status.Update(LastError(path));
  // Only now, since each write that reaches the server sets the time again.
  SetTimes(partial, VolumeTime(used), VolumeTime(used) + wanted_for_);
  if (status.ok() && std::rename(partial.c_str(), path.c_str()) != 0) status = LastError(path);
  if (status.ok()) return true;
  unlink(partial.c_str());
  return status;
}

}  // namespace rekindle
