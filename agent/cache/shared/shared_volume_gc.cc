#include "agent/cache/shared/shared_volume_gc.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

#include "agent/cache/files/block_io.h"
#include "agent/cache/shared/volume_check.h"
#include "core/base/log.h"
#include "core/base/units.h"

namespace rekindle {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLease = "lease";
constexpr std::string_view kTallySuffix = ".tally";
constexpr std::string_view kDraftSuffix = ".draft";
constexpr size_t kLargestNoteBytes = 1 << 20;
// Publishing a tally also reads the volume's clock.
constexpr absl::Duration kClockReadings = absl::Minutes(10);
// A volume that lacks an operation may be mounted again with other options.
constexpr absl::Duration kCheckAgainAfter = absl::Minutes(5);

std::string RandomName() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

}  // namespace

SharedVolumeGc::SharedVolumeGc(SharedStore& store, const Rules& rules,
                               std::function<absl::Time()> clock)
    : store_(store),
      rules_(rules),
      clock_(std::move(clock)),
      folder_(UpkeepFolder(store.root())),
      name_(RandomName()),
      age_note_(AgeNoteName(store.space_name(), rules.pool, rules.max_age)),
      watch_(name_, rules.lease_time) {}

Status SharedVolumeGc::Round(const WriterState& writer) {
  Status status = MakeFolders(folder_);
  news_.reachable = access((store_.root() / "").c_str(), R_OK | X_OK) == 0;
  news_.busy = false;
  news_.volume_bytes.reset();
  if (status.ok()) status = Check();
  if (status.ok()) status = PublishAgeLimit();
  if (status.ok()) status = PublishTally(writer.written_bytes);
  // Collecting is the cure for a full volume, so it goes on even if no note can be written.
  if (!status.ok() && !absl::IsResourceExhausted(status)) return status;
  out_of_room_ = writer.out_of_room || !status.ok();

  const StatusOr<std::string> text = ReadNote(kLease);
  if (!text.ok() && !absl::IsNotFound(text.status())) return text.status();
  GcLease lease = GcLease::Decode(text.value_or("")).value_or(GcLease());
  Hear(lease);
  if (!watch_.MayHold(lease, clock_(), writer.stopping)) {
    collector_.reset();
    return status;
  }

  status.Update(Collect(lease));
  lease.holder = writer.leaving ? "" : name_;
  ++lease.beat;
  const Status renewed = WriteNote(kLease, lease.Encode());
  status.Update(renewed);
  if (!renewed.ok()) return status;
  Hear(lease);
  news_.busy = collector_->Busy(clock_());
  news_.volume_bytes = collector_->used_bytes();
  return status;
}

Status SharedVolumeGc::Check() {
  if (clock_() < check_at_) return checked_;
  checked_ = CheckVolume(folder_);
  if (checked_.ok()) check_at_ = absl::InfiniteFuture();
  if (absl::IsUnimplemented(checked_)) check_at_ = clock_() + kCheckAgainAfter;
  return checked_;
}

// The note is renewed in every round, which tells it from one that this pool has replaced.
Status SharedVolumeGc::PublishAgeLimit() {
  if (!std::exchange(age_limit_published_, true)) RemoveShorterLimits(store_.root(), age_note_);
  if (utimensat(AT_FDCWD, (folder_ / age_note_).c_str(), nullptr, 0) == 0) return OkStatus();
  return WriteNote(age_note_, "");
}

StatusOr<std::string> SharedVolumeGc::ReadNote(const std::string& name) const {
  const fs::path path = folder_ / name;
  // A note that is replaced under the read is stale; its successor is read instead.
  for (int attempt = 1;; ++attempt) {
    const FileDescriptor file(OpenAfresh(store_.root(), path));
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

Status SharedVolumeGc::WriteNote(const std::string& name, std::string_view text) {
  const fs::path path = folder_ / name;
  const fs::path draft = folder_ / (name_ + std::string(kDraftSuffix));
  const absl::Time began = clock_();
  FileDescriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW,
                           S_IRUSR | S_IWUSR));
  if (file.get() < 0) return LastError(path);
  struct stat info {};
  if (fstat(file.get(), &info) == 0 && clock_() - began < absl::Seconds(1)) {
    store_.SetClock(absl::TimeFromTimespec(info.st_mtim), began);
  }
  errno = ENOSPC;  // For a short write, which sets none.
  if (write(file.get(), text.data(), text.size()) == std::ssize(text) && file.Close() &&
      std::rename(draft.c_str(), path.c_str()) == 0) {
    return OkStatus();
  }
  Status status = LastError(path);
  unlink(draft.c_str());
  return status;
}

// One that is not cleared yet is repeated, in case the holder took it for idle and removed it.
Status SharedVolumeGc::PublishTally(int64_t written_bytes) {
  const WriterTally tally = {written_bytes, news_.cleared_bytes};
  const absl::Duration period =
      written_bytes > news_.cleared_bytes ? rules_.lease_time / 10 : kClockReadings;
  if (published_ && published_->written_bytes == written_bytes &&
      clock_() < published_at_ + period) {
    return OkStatus();
  }
  RETURN_IF_ERROR(WriteNote(name_ + std::string(kTallySuffix), tally.Encode()));
  published_ = tally;
  published_at_ = clock_();
  return OkStatus();
}

void SharedVolumeGc::Hear(const GcLease& lease) {
  const VolumeUsage& census = lease.census;
  news_.turnover = lease.turnover;
  news_.writers = static_cast<int>(census.cleared_bytes.size());
  const auto ours = census.cleared_bytes.find(name_);
  if (ours == census.cleared_bytes.end() || !published_) return;
  news_.cleared_bytes =
      std::max(news_.cleared_bytes, std::min(ours->second, published_->written_bytes));
}

Status SharedVolumeGc::Collect(GcLease& lease) {
  if (!collector_ && lease.census.used_bytes / 2 > rules_.quota_bytes) {
    LogWarning(
        "shared cache: cutting {} down to {}; all agents should give the same --shared-cache",
        FormatSize(lease.census.used_bytes), FormatSize(rules_.quota_bytes));
  }
  if (!collector_) collector_.emplace(lease.census, rules_.lease_time);
  Status status = CountTallies();
  status.Update(ReadAgeLimits());
  const absl::Duration slice = rules_.lease_time / 20;
  if (collector_->WantsWalk(QuotaThatFits(), clock_())) status.Update(BeginWalk());
  status.Update(Walk(clock_() + slice));
  const int64_t quota_bytes = QuotaThatFits();
  status.Update(RemoveVictims(quota_bytes, clock_() + slice, lease.turnover));
  lease.census = collector_->Settle(quota_bytes);
  QuotaThatFits();  // Shows `room_` what the removals freed, before the writers fill it again.
  return status;
}

Status SharedVolumeGc::CountTallies() {
  std::map<std::string, WriterTally> tallies;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const fs::path& path = entry->path();
    if (path.extension() == kDraftSuffix && IsLitter(path)) unlink(path.c_str());
    const std::string writer = path.stem();
    if (path.extension() != kTallySuffix ||
        writer.find_first_not_of("0123456789abcdef") != std::string::npos) {
      continue;
    }
    tallies[writer] =
        WriterTally::Decode(ReadNote(path.filename()).value_or("")).value_or(WriterTally());
  }
  for (const std::string& writer : collector_->Count(tallies, clock_())) {
    if (tallies.contains(writer)) unlink((folder_ / (writer + std::string(kTallySuffix))).c_str());
  }
  return error ? ErrnoError(error.value(), folder_.native()) : OkStatus();
}

Status SharedVolumeGc::ReadAgeLimits() {
  ASSIGN_OR_RETURN(AgeLimits limits,
                   AgeLimits::Read(store_.root(), age_note_, rules_.lease_time * 0.3,
                                   store_.VolumeTime(clock_())));
  if (limits != age_limits_) collector_->LimitsChanged();
  age_limits_ = std::move(limits);
  return OkStatus();
}

bool SharedVolumeGc::IsLitter(const fs::path& path) const {
  struct stat info {};
  if (lstat(path.c_str(), &info) != 0) return false;
  const absl::Time now = store_.VolumeTime(clock_());
  return CorrectFutureTime(path, absl::TimeFromTimespec(info.st_mtim), now) < now - kAbandonedAge;
}

// On a volume that runs out of space or inodes before its quota is reached, new blocks go on
// replacing old ones. A user's quota on the file system shows only in the writes that it refuses.
int64_t SharedVolumeGc::QuotaThatFits() {
  struct statvfs info {};
  if (statvfs(store_.root().c_str(), &info) != 0) return rules_.quota_bytes;
  auto free_bytes = static_cast<double>(rules_.quota_bytes) * 2;  // Unless the volume says.
  if (info.f_blocks > 0) {
    free_bytes = static_cast<double>(info.f_bavail) * static_cast<double>(info.f_frsize);
  }
  if (info.f_files > 0) {
    const int64_t file_bytes = collector_->mean_file_bytes().value_or(rules_.file_bytes);
    free_bytes =
        std::min(free_bytes, static_cast<double>(info.f_favail) * static_cast<double>(file_bytes));
  }
  if (out_of_room_) free_bytes = 0;
  const int writers = std::max(1, collector_->writers());
  const auto allowances = static_cast<double>(
      (writers + 1) * AllowanceBytes(rules_.quota_bytes, rules_.file_bytes, writers));
  const double fits = room_.BytesThatFit(static_cast<double>(collector_->used_bytes()), free_bytes,
                                         allowances, clock_());
  // Until a walk has counted the files, the size that `room_` remembers may be far too low.
  if (!collector_->mean_file_bytes()) room_ = {};
  return fits < static_cast<double>(rules_.quota_bytes) ? static_cast<int64_t>(fits)
                                                        : rules_.quota_bytes;
}

Status SharedVolumeGc::BeginWalk() {
  collector_->BeginWalk(clock_());
  unlisted_.clear();
  unseen_.clear();
  Status status;
  for (const std::string& name : NamespaceNames(store_.root(), status)) {
    const fs::path folder = store_.root() / name;
    if (std::ranges::count(namespaces_, folder) == 0) namespaces_.push_back(folder);
    const auto space = std::ranges::find(namespaces_, folder) - namespaces_.begin();
    const std::vector<std::string> shards = ShardNames(folder, status);
    for (const std::string& shard : shards) unlisted_.emplace(std::stoi(shard, nullptr, 16), space);
    if (shards.empty() && IsLitter(folder)) rmdir(folder.c_str());
  }
  return status;
}

Status SharedVolumeGc::Walk(absl::Time until) {
  Status status;
  do {
    const std::optional<int> shard = collector_->shard();
    if (!shard) break;
    if (!unseen_.empty()) {
      See(unseen_space_, unseen_.back(), status);
      unseen_.pop_back();
    } else if (const auto next = unlisted_.extract(*shard)) {
      unseen_space_ = next.mapped();
      const fs::path folder = namespaces_[unseen_space_] / fmt::format("{:02x}", *shard);
      unseen_ = ListShard(folder, status);
      if (unseen_.empty() && IsLitter(folder)) rmdir(folder.c_str());
    } else {
      collector_->EndShard(clock_());
    }
  } while (clock_() < until);
  return status;
}

// If a partial file's writer does live, its rename fails and the block is not written.
void SharedVolumeGc::See(int space, const FolderEntry& entry, Status& status) {
  const std::optional<FileUse> use = Corrected(entry.path, CachedUse(entry.path));
  if (!use) return;
  const absl::Time now = store_.VolumeTime(clock_());
  if (entry.partial) {
    const bool abandoned = use->used < now - rules_.lease_time;
    if (!abandoned || unlink(entry.path.c_str()) != 0) collector_->SawPartial(use->size_bytes);
    return;
  }
  const StoredFile file = {entry.file.key, space, use->size_bytes, use->used};
  const absl::Time expiry = Expiry(space, *use);
  if (expiry > now || !RemoveIfExpired(file, status)) collector_->SawBlock(file, expiry);
}

std::optional<FileUse> SharedVolumeGc::Corrected(const fs::path& path,
                                                 std::optional<FileUse> use) const {
  if (!use) return use;
  const absl::Time used = CorrectFutureTime(path, use->used, store_.VolumeTime(clock_()));
  return used == use->used ? use : FileUse{use->size_bytes, used, used};
}

absl::Time SharedVolumeGc::Expiry(int space, const FileUse& use) const {
  return age_limits_.Expiry(namespaces_[space].filename(), use.used, use.wanted_until);
}

bool SharedVolumeGc::RemoveIfExpired(const StoredFile& file, Status& status) {
  const fs::path path = BlockPath(namespaces_[file.space], file.key);
  const std::optional<FileUse> use = Corrected(path, FreshUse(path));
  if (use && Expiry(file.space, *use) > store_.VolumeTime(clock_())) return false;
  if (unlink(path.c_str()) != 0 && !IsGone(errno)) {
    status.Update(LastError(path));
    return false;
  }
  collector_->Removed(file);
  any_expired_ = true;
  return true;
}

Status SharedVolumeGc::RemoveVictims(int64_t quota_bytes, absl::Time until,
                                     absl::Duration& turnover) {
  const absl::Time now = store_.VolumeTime(clock_());
  Status status;
  do {
    if (const std::optional<StoredFile> expired = collector_->TakeExpired(now)) {
      RemoveIfExpired(*expired, status);
      continue;
    }
    const std::optional<StoredFile> victim = collector_->TakeVictim(quota_bytes);
    if (!victim) break;
    const fs::path path = BlockPath(namespaces_[victim->space], victim->key);
    const std::optional<FileUse> use = Corrected(path, FreshUse(path));
    if (use && use->used > victim->used) continue;
    if (unlink(path.c_str()) == 0 || IsGone(errno)) {
      collector_->Removed(*victim);
      turnover = now - std::min(now, victim->used);
    } else {
      status.Update(LastError(path));
    }
  } while (clock_() < until);
  // If the age limits leave this much room, files have stopped going for want of it.
  const bool has_room = collector_->used_bytes() < quota_bytes - quota_bytes / 16;
  if (std::exchange(any_expired_, false) && has_room) turnover = absl::ZeroDuration();
  return status;
}

}  // namespace rekindle
