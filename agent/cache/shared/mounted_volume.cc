#include "agent/cache/shared/mounted_volume.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <system_error>
#include <utility>

#include "agent/cache/files/block_io.h"
#include "agent/cache/shared/volume_check.h"

namespace rekindle {
namespace {

namespace fs = std::filesystem;

// A note is written under this suffix, and then renamed into place.
constexpr std::string_view kDraftSuffix = ".draft";
constexpr size_t kLargestNoteBytes = 1 << 20;
// An unsupported volume is checked again after this long, since it may have been mounted anew with
// other options.
constexpr absl::Duration kCheckAgainAfter = absl::Minutes(5);

std::string RandomAgentName() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

void SetPathTimes(const fs::path& path, absl::Time used, absl::Time wanted_until) {
  const std::array times = {absl::ToTimespec(wanted_until), absl::ToTimespec(used)};
  utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
}

// Makes an NFS client fetch the attributes of `folder`. Returns whether the folder exists.
bool RefreshFolder(const fs::path& root, const fs::path& folder) {
  const auto opens = [&] {
    return FileDescriptor(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).get() >= 0;
  };
  if (opens()) return true;
  const bool under_root = folder.native().size() > root.native().size();
  return under_root && RefreshFolder(root, folder.parent_path()) && opens();
}

// Opens a file for reading, even if an NFS client remembers its name, or that of a folder between
// it and `root`, as missing. Returns -1 and sets errno as open() does.
int OpenAfresh(const fs::path& root, const fs::path& path) {
  constexpr int kFlags = O_RDONLY | O_CLOEXEC | O_NOFOLLOW;
  const int fd = open(path.c_str(), kFlags);
  if (fd >= 0 || !IsGone(errno)) return fd;
  if (RefreshFolder(root, path.parent_path())) return open(path.c_str(), kFlags);
  errno = ENOENT;
  return -1;
}

}  // namespace

MountedVolume::MountedVolume(fs::path root, BlockNamespace space, const Options& options,
                             std::function<absl::Time()> clock)
    : root_(std::move(root)),
      space_(std::move(space)),
      block_folder_(root_ / space_.FolderName()),
      note_folder_(UpkeepFolder(root_)),
      lease_time_(options.lease_time),
      clock_(std::move(clock)),
      agent_name_(RandomAgentName()),
      age_note_(AgeNoteName(space_.FolderName(), options.pool, options.max_age)) {}

// A reading of the volume's clock is off by the server's delay, so a change of under a second is
// ignored.
void MountedVolume::SetClock(absl::Time volume_time, absl::Time agent_time) {
  if (absl::AbsDuration(volume_time - VolumeTime(agent_time)) < absl::Seconds(1)) return;
  clock_lead_ns_ = absl::ToInt64Nanoseconds(volume_time - agent_time);
}

StatusOr<std::optional<FileUse>> MountedVolume::Stat(const BlockKey& key) {
  const fs::path path = BlockPath(block_folder_, key);
  const FileDescriptor file(OpenAfresh(root_, path));
  struct stat info {};
  if (file.get() >= 0 && fstat(file.get(), &info) == 0) return UseOf(info);
  if (!IsGone(errno) && errno != ELOOP) return LastError(path);
  return std::optional<FileUse>();
}

void MountedVolume::SetTimes(const BlockKey& key, absl::Time used, absl::Time wanted_until) {
  SetPathTimes(BlockPath(block_folder_, key), used, wanted_until);
}

Status MountedVolume::Read(const BlockKey& key, std::span<std::byte> block) {
  const fs::path path = BlockPath(block_folder_, key);
  FileDescriptor file(OpenAfresh(root_, path));
  if (file.get() < 0) return LastError(path);
  const Status status = ReadBlock(file.get(), space_, key, block);
  file.Close();  // NFS does not remove a file that is open, but keeps it under another name.
  if (absl::IsDataLoss(status)) unlink(path.c_str());
  return WithContext(status, path.native());
}

Status MountedVolume::Create(const BlockKey& key, std::span<const std::byte> block, absl::Time used,
                             absl::Time wanted_until) {
  const fs::path path = BlockPath(block_folder_, key);
  RETURN_IF_ERROR(MakeFolders(path.parent_path()));
  std::string partial = PartialPathPattern(path);
  FileDescriptor file(mkostemps(partial.data(), kPartialSuffix.size(), O_CLOEXEC));
  if (file.get() < 0) return LastError(path);

  Status status = WithContext(WriteBlock(file.get(), space_, key, block), path.native());
  if (!file.Close()) status.Update(LastError(path));
  // The times are set after the close, because each write that reaches the server changes them.
  SetPathTimes(partial, used, wanted_until);
  if (status.ok() && std::rename(partial.c_str(), path.c_str()) != 0) status = LastError(path);
  if (!status.ok()) unlink(partial.c_str());
  return status;
}

Status MountedVolume::Prepare() {
  RETURN_IF_ERROR(MakeFolders(note_folder_));
  RETURN_IF_ERROR(CheckOperations());
  return PublishAgeLimit();
}

Status MountedVolume::CheckOperations() {
  if (Now() < check_at_) return checked_;
  checked_ = CheckVolume(note_folder_);
  if (checked_.ok()) check_at_ = absl::InfiniteFuture();
  if (absl::IsUnimplemented(checked_)) check_at_ = Now() + kCheckAgainAfter;
  return checked_;
}

// The note's time is renewed in every round. That distinguishes it from the note of a limit that
// this pool no longer has.
Status MountedVolume::PublishAgeLimit() {
  if (!std::exchange(age_limit_published_, true)) RemoveShorterLimits(root_, age_note_);
  if (utimensat(AT_FDCWD, (note_folder_ / age_note_).c_str(), nullptr, 0) == 0) return OkStatus();
  return WriteNote(age_note_, "");
}

bool MountedVolume::IsReachable() { return access((root_ / "").c_str(), R_OK | X_OK) == 0; }

std::optional<VolumeFiles::FreeSpace> MountedVolume::MeasureFreeSpace() {
  struct statvfs info {};
  if (statvfs(root_.c_str(), &info) != 0) return std::nullopt;
  FreeSpace space;
  if (info.f_blocks > 0) {
    space.bytes = static_cast<double>(info.f_bavail) * static_cast<double>(info.f_frsize);
  }
  if (info.f_files > 0) space.files = static_cast<double>(info.f_favail);
  return space;
}

StatusOr<AgeLimits> MountedVolume::ReadAgeLimits() {
  return AgeLimits::Read(root_, age_note_, lease_time_ * 0.3, VolumeTime(Now()));
}

std::vector<std::string> MountedVolume::ListNotes(Status& status) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(note_folder_, error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    const fs::path& path = entry->path();
    if (path.extension() != kDraftSuffix) {
      names.push_back(path.filename());
    } else if (IsAbandoned(path)) {
      unlink(path.c_str());
    }
  }
  if (error) status.Update(ErrnoError(error.value(), note_folder_.native()));
  return names;
}

StatusOr<std::string> MountedVolume::ReadNote(const std::string& name) {
  const fs::path path = note_folder_ / name;
  // NFS fails the read with ESTALE if the note is replaced meanwhile. The new one is then read.
  for (int attempt = 1;; ++attempt) {
    const FileDescriptor file(OpenAfresh(root_, path));
    if (file.get() < 0) return LastError(path);
    std::string text;
    std::array<char, 4096> piece{};
    ssize_t size = 0;
    while (text.size() < kLargestNoteBytes &&
           (size = read(file.get(), piece.data(), piece.size())) > 0) {
      text.append(piece.data(), size);
    }
    if (size >= 0) return text;
    if (errno != ESTALE || attempt == 3) return ErrnoError(errno, path.native());
  }
}

// The server gives a new file its own time, so writing a note also reads the volume's clock.
Status MountedVolume::WriteNote(const std::string& name, std::string_view text) {
  const fs::path path = note_folder_ / name;
  const fs::path draft = note_folder_ / (agent_name_ + std::string(kDraftSuffix));
  const absl::Time began = Now();
  FileDescriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW,
                           S_IRUSR | S_IWUSR));
  if (file.get() < 0) return LastError(path);
  struct stat info {};
  if (fstat(file.get(), &info) == 0 && Now() - began < absl::Seconds(1)) {
    SetClock(absl::TimeFromTimespec(info.st_mtim), began);
  }
  errno = ENOSPC;  // A short write sets no errno, and means that the volume is full.
  if (write(file.get(), text.data(), text.size()) == std::ssize(text) && file.Close() &&
      std::rename(draft.c_str(), path.c_str()) == 0) {
    return OkStatus();
  }
  Status status = LastError(path);
  unlink(draft.c_str());
  return status;
}

void MountedVolume::RemoveNote(const std::string& name) { unlink((note_folder_ / name).c_str()); }

Status MountedVolume::BeginWalk() {
  unlisted_.clear();
  listed_.clear();
  Status status;
  for (const std::string& name : NamespaceNames(root_, status)) {
    if (std::ranges::count(space_names_, name) == 0) space_names_.push_back(name);
    const auto space = std::ranges::find(space_names_, name) - space_names_.begin();
    const fs::path folder = root_ / name;
    const std::vector<std::string> shards = ShardNames(folder, status);
    for (const std::string& shard : shards) unlisted_.emplace(std::stoi(shard, nullptr, 16), space);
    if (shards.empty() && IsAbandoned(folder)) rmdir(folder.c_str());
  }
  return status;
}

bool MountedVolume::WalkStep(int shard, absl::FunctionRef<void(const WalkedFile&)> found,
                             Status& status) {
  if (listed_.empty()) {
    const auto next = unlisted_.extract(shard);
    if (!next) return false;
    listed_space_ = next.mapped();
    const fs::path folder = root_ / space_names_[listed_space_] / fmt::format("{:02x}", shard);
    listed_ = ListShard(folder, status);
    if (listed_.empty() && IsAbandoned(folder)) rmdir(folder.c_str());
    return true;
  }
  const FolderEntry entry = std::move(listed_.back());
  listed_.pop_back();
  const std::optional<FileUse> use = Corrected(entry.path, CachedUse(entry.path));
  if (!use) return true;
  // If the writer of an old partial file is alive after all, its rename fails, and the block is not
  // written.
  const bool is_stale = entry.partial && use->used < VolumeTime(Now()) - lease_time_;
  if (!is_stale || unlink(entry.path.c_str()) != 0) {
    found({entry.file.key, listed_space_, *use, entry.partial});
  }
  return true;
}

std::optional<FileUse> MountedVolume::StatAgain(const StoredFile& file) {
  const fs::path path = PathOf(file);
  return Corrected(path, FreshUse(path));
}

Status MountedVolume::Remove(const StoredFile& file) {
  const fs::path path = PathOf(file);
  return unlink(path.c_str()) == 0 || IsGone(errno) ? OkStatus() : LastError(path);
}

bool MountedVolume::IsAbandoned(const fs::path& path) const {
  struct stat info {};
  if (lstat(path.c_str(), &info) != 0) return false;
  const absl::Time now = VolumeTime(Now());
  return CorrectFutureTime(path, absl::TimeFromTimespec(info.st_mtim), now) < now - kAbandonedAge;
}

std::optional<FileUse> MountedVolume::Corrected(const fs::path& path,
                                                std::optional<FileUse> use) const {
  if (!use) return use;
  const absl::Time used = CorrectFutureTime(path, use->used, VolumeTime(Now()));
  return used == use->used ? use : FileUse{use->size_bytes, used, used};
}

}  // namespace rekindle
