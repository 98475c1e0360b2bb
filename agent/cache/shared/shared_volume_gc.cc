#include "agent/cache/shared/shared_volume_gc.h"

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "core/base/log.h"
#include "core/base/units.h"

namespace rekindle {
namespace {

constexpr const char* kLeaseNote = "lease";
constexpr std::string_view kTallySuffix = ".tally";
// An unchanged tally is published this often, because writing a note also reads the volume's clock.
constexpr absl::Duration kIdleTallyPeriod = absl::Minutes(10);

std::string TallyNote(const std::string& agent) { return agent + std::string(kTallySuffix); }

// Returns the name of the agent whose tally `note` is, or nothing if it is not a tally.
std::optional<std::string> AgentOfTally(const std::string& note) {
  const size_t end = note.find_first_not_of("0123456789abcdef");
  if (end == 0 || end == std::string::npos || note.substr(end) != kTallySuffix) return std::nullopt;
  return note.substr(0, end);
}

}  // namespace

SharedVolumeGc::SharedVolumeGc(VolumeFiles& files, const Rules& rules)
    : files_(files), rules_(rules), lease_observer_(files.agent_name(), rules.lease_time) {}

Status SharedVolumeGc::Round(const WriterState& writer) {
  Status status = files_.Prepare();
  status_.reachable = files_.IsReachable();
  status_.busy = false;
  status_.volume_bytes.reset();
  if (status.ok()) status = PublishTally(writer.written_bytes);
  // Only collecting can make room on a full volume, so it goes on even if no note can be written.
  if (!status.ok() && !absl::IsResourceExhausted(status)) return status;
  out_of_room_ = writer.out_of_room || !status.ok();

  const StatusOr<std::string> text = files_.ReadNote(kLeaseNote);
  if (!text.ok() && !absl::IsNotFound(text.status())) return text.status();
  GcLease lease = GcLease::Decode(text.value_or("")).value_or(GcLease());
  LearnFrom(lease);
  if (!lease_observer_.MayHold(lease, files_.Now(), writer.stopping)) {
    planner_.reset();
    return status;
  }

  status.Update(Collect(lease));
  lease.holder = writer.leaving ? "" : files_.agent_name();
  ++lease.renewals;
  const Status renewed = files_.WriteNote(kLeaseNote, lease.Encode());
  status.Update(renewed);
  if (!renewed.ok()) return status;
  LearnFrom(lease);
  status_.busy = planner_->Busy(files_.Now());
  status_.volume_bytes = planner_->used_bytes();
  return status;
}

// A tally is repeated until it has been cleared, in case the holder took this agent for idle and
// removed the note.
Status SharedVolumeGc::PublishTally(int64_t written_bytes) {
  const WriterTally tally = {written_bytes, status_.cleared_bytes};
  const absl::Duration period =
      written_bytes > status_.cleared_bytes ? rules_.lease_time / 10 : kIdleTallyPeriod;
  if (published_ && published_->written_bytes == written_bytes &&
      files_.Now() < published_at_ + period) {
    return OkStatus();
  }
  RETURN_IF_ERROR(files_.WriteNote(TallyNote(files_.agent_name()), tally.Encode()));
  published_ = tally;
  published_at_ = files_.Now();
  return OkStatus();
}

void SharedVolumeGc::LearnFrom(const GcLease& lease) {
  const std::map<std::string, int64_t>& cleared_bytes = lease.usage.cleared_bytes;
  status_.turnover = lease.turnover;
  status_.writers = static_cast<int>(cleared_bytes.size());
  const auto ours = cleared_bytes.find(files_.agent_name());
  if (ours == cleared_bytes.end() || !published_) return;
  status_.cleared_bytes =
      std::max(status_.cleared_bytes, std::min(ours->second, published_->written_bytes));
}

Status SharedVolumeGc::Collect(GcLease& lease) {
  if (!planner_ && lease.usage.used_bytes / 2 > rules_.quota_bytes) {
    LogWarning(
        "shared cache: cutting {} down to {}; all agents should give the same --shared-cache",
        FormatSize(lease.usage.used_bytes), FormatSize(rules_.quota_bytes));
  }
  if (!planner_) planner_.emplace(lease.usage, rules_.lease_time);
  Status status = CountTallies();
  status.Update(ReadAgeLimits());
  const absl::Duration slice = rules_.lease_time / 20;
  if (planner_->WantsWalk(QuotaThatFits(), files_.Now())) {
    planner_->BeginWalk(files_.Now());
    status.Update(files_.BeginWalk());
  }
  status.Update(Walk(files_.Now() + slice));
  const int64_t quota_bytes = QuotaThatFits();
  status.Update(RemoveVictims(quota_bytes, files_.Now() + slice, lease.turnover));
  lease.usage = planner_->ClearTallies(quota_bytes);
  // This shows `free_space_limit_` what the removals freed, before the writers fill it again.
  QuotaThatFits();
  return status;
}

Status SharedVolumeGc::CountTallies() {
  Status status;
  std::map<std::string, WriterTally> tallies;
  for (const std::string& note : files_.ListNotes(status)) {
    if (const std::optional<std::string> agent = AgentOfTally(note)) {
      tallies[*agent] =
          WriterTally::Decode(files_.ReadNote(note).value_or("")).value_or(WriterTally());
    }
  }
  for (const std::string& idle_agent : planner_->Count(tallies, files_.Now())) {
    if (tallies.contains(idle_agent)) files_.RemoveNote(TallyNote(idle_agent));
  }
  return status;
}

Status SharedVolumeGc::ReadAgeLimits() {
  ASSIGN_OR_RETURN(AgeLimits limits, files_.ReadAgeLimits());
  if (limits != age_limits_) planner_->LimitsChanged();
  age_limits_ = std::move(limits);
  return OkStatus();
}

// Lowers the quota on a volume that runs out of space or inodes before reaching it, so that new
// blocks go on replacing old ones. A user's quota on the file system does not show in the free
// space, but only in the writes that are refused.
int64_t SharedVolumeGc::QuotaThatFits() {
  const std::optional<VolumeFiles::FreeSpace> space = files_.MeasureFreeSpace();
  if (!space) return rules_.quota_bytes;
  double free_bytes = space->bytes.value_or(static_cast<double>(rules_.quota_bytes) * 2);
  if (space->files) {
    const int64_t file_bytes = planner_->mean_file_bytes().value_or(rules_.file_bytes);
    free_bytes = std::min(free_bytes, *space->files * static_cast<double>(file_bytes));
  }
  if (out_of_room_) free_bytes = 0;
  const int writers = std::max(1, planner_->writers());
  const auto allowances = static_cast<double>(
      (writers + 1) * AllowanceBytes(rules_.quota_bytes, rules_.file_bytes, writers));
  const double fits = free_space_limit_.BytesThatFit(static_cast<double>(planner_->used_bytes()),
                                                     free_bytes, allowances, files_.Now());
  // Until a walk has counted the files, the size that the limit remembers may be far too low.
  if (!planner_->mean_file_bytes()) free_space_limit_ = {};
  return fits < static_cast<double>(rules_.quota_bytes) ? static_cast<int64_t>(fits)
                                                        : rules_.quota_bytes;
}

Status SharedVolumeGc::Walk(absl::Time until) {
  Status status;
  const auto found = [&](const VolumeFiles::WalkedFile& walked) { OnWalked(walked, status); };
  do {
    const std::optional<int> shard = planner_->shard();
    if (!shard) break;
    if (!files_.WalkStep(*shard, found, status)) planner_->EndShard(files_.Now());
  } while (files_.Now() < until);
  return status;
}

void SharedVolumeGc::OnWalked(const VolumeFiles::WalkedFile& walked, Status& status) {
  if (walked.partial) return planner_->SawPartial(walked.use.size_bytes);
  const StoredFile file = {walked.key, walked.space, walked.use.size_bytes, walked.use.used};
  const absl::Time expiry = Expiry(walked.space, walked.use);
  if (expiry > VolumeNow() || !RemoveIfExpired(file, status)) planner_->SawBlock(file, expiry);
}

absl::Time SharedVolumeGc::Expiry(int space, const FileUse& use) const {
  return age_limits_.Expiry(files_.SpaceName(space), use.used, use.wanted_until);
}

bool SharedVolumeGc::RemoveIfExpired(const StoredFile& file, Status& status) {
  const std::optional<FileUse> use = files_.StatAgain(file);
  if (use && Expiry(file.space, *use) > VolumeNow()) return false;
  if (!Remove(file, status)) return false;
  any_expired_ = true;
  return true;
}

bool SharedVolumeGc::Remove(const StoredFile& file, Status& status) {
  const Status removed = files_.Remove(file);
  status.Update(removed);
  if (removed.ok()) planner_->Removed(file);
  return removed.ok();
}

Status SharedVolumeGc::RemoveVictims(int64_t quota_bytes, absl::Time until,
                                     absl::Duration& turnover) {
  const absl::Time now = VolumeNow();
  Status status;
  do {
    if (const std::optional<StoredFile> expired = planner_->TakeExpired(now)) {
      RemoveIfExpired(*expired, status);
      continue;
    }
    const std::optional<StoredFile> victim = planner_->TakeVictim(quota_bytes);
    if (!victim) break;
    const std::optional<FileUse> use = files_.StatAgain(*victim);
    if (use && use->used > victim->used) continue;
    if (Remove(*victim, status)) turnover = now - std::min(now, victim->used);
  } while (files_.Now() < until);
  // If the age limits alone leave this much room, files no longer go for lack of it, and so the
  // volume has no turnover.
  const bool has_room = planner_->used_bytes() < quota_bytes - quota_bytes / 16;
  if (std::exchange(any_expired_, false) && has_room) turnover = absl::ZeroDuration();
  return status;
}

}  // namespace rekindle
