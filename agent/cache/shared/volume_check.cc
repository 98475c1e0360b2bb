#include "agent/cache/shared/volume_check.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <string_view>
#include <system_error>

#include "absl/time/clock.h"
#include "agent/cache/files/block_io.h"
#include "agent/cache/files/cache_folder.h"
#include "core/base/log.h"

namespace rekindle {
namespace {

namespace fs = std::filesystem;

bool MeansUnsupported(int error_number) {
  return error_number == ENOSYS || error_number == EOPNOTSUPP || error_number == EPERM;
}

// Turns errno into a status. A missing name is no failure: another agent's check has just renamed
// or removed it.
Status Failure(const fs::path& folder, std::string_view operation) {
  const int error_number = errno;
  if (IsGone(error_number)) return OkStatus();
  if (!MeansUnsupported(error_number)) return ErrnoError(error_number, folder.native());
  return absl::UnimplementedError(fmt::format(
      "the file system of {} cannot {} files ({}), so no block is written there; use one that can, "
      "such as NFS",
      folder.native(), operation, std::generic_category().message(error_number)));
}

// Mountpoint for Amazon S3 has no rename, and by default it cannot remove a file either. It keeps
// an empty folder only in memory. So renaming is first tried on a folder, which leaves nothing
// behind in the bucket.
Status CheckWithFolder(const fs::path& folder) {
  const fs::path from = folder / "check-folder";
  const fs::path to = folder / "checked-folder";
  if (mkdir(from.c_str(), S_IRWXU) != 0 && errno != EEXIST) return LastError(folder);
  const bool lacks_rename = std::rename(from.c_str(), to.c_str()) != 0 && errno == ENOSYS;
  Status status = lacks_rename ? Failure(folder, "rename") : OkStatus();
  rmdir(from.c_str());
  rmdir(to.c_str());
  return status;
}

// The names are fixed, so that files that cannot be removed do not pile up.
Status CheckWithFile(const fs::path& folder) {
  const fs::path from = folder / "check";
  const fs::path to = folder / "checked";
  constexpr int kFlags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
  if (FileDescriptor(open(from.c_str(), kFlags, S_IRUSR | S_IWUSR)).get() < 0 && errno != EEXIST) {
    return LastError(folder);
  }
  if (std::rename(from.c_str(), to.c_str()) != 0) {
    Status status = Failure(folder, "rename");
    unlink(from.c_str());
    return status;
  }
  const bool sets_times = utimensat(AT_FDCWD, to.c_str(), FileTimes(absl::Now()).data(), 0) == 0 ||
                          !MeansUnsupported(errno);
  if (unlink(to.c_str()) != 0) return Failure(folder, "remove");
  if (!sets_times) {
    LogWarning(
        "shared cache: the file system of {} cannot set files' times, so a block's age counts "
        "from when it was written and not from its last use",
        folder.native());
  }
  return OkStatus();
}

}  // namespace

Status CheckVolume(const fs::path& folder) {
  RETURN_IF_ERROR(CheckWithFolder(folder));
  return CheckWithFile(folder);
}

}  // namespace rekindle
