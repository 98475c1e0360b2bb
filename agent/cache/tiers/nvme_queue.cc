#include "agent/cache/tiers/nvme_queue.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/base/status.h"

namespace rekindle {
namespace {

// A write that finds its disk full is tried again after an eviction. One eviction may not be
// enough, since the block can need a new folder too.
constexpr int kMaxWriteAttempts = 4;

}  // namespace

NvmeQueue::NvmeQueue(const CacheLimits& limits, PolicyFactory new_policy, CachePlan& plan)
    : limits_(limits), plan_(plan) {
  for (int i = 0; i < limits.disks; ++i) disks_.emplace_back(limits.file_bytes, new_policy());
}

std::optional<int> NvmeQueue::DiskOf(const BlockKey& key) const {
  for (int i = 0; i < limits_.disks; ++i) {
    if (!disks_[i].stalled && disks_[i].index.Holds(key)) return i;
  }
  return std::nullopt;
}

void NvmeQueue::Use(const BlockKey& key, absl::Time used, ReuseClass kind) {
  for (Disk& disk : disks_) disk.index.Use(key, used, kind);
}

// Blocks are striped evenly over the disks, so the first disk that answers stands for all.
int NvmeQueue::BlocksWorthWriting(const ReuseForecast& forecast) {
  const auto disk = std::ranges::find(disks_, false, &Disk::stalled);
  const int64_t nearly_full_bytes =
      limits_.disk_quota_bytes - (limits_.disk_writes + 1) * limits_.file_bytes;
  if (disk == disks_.end() ||
      disk->index.blocks().size() * limits_.file_bytes < nearly_full_bytes) {
    return std::numeric_limits<int>::max();
  }
  return disk->index.blocks().BlocksWorthWriting(forecast);
}

void NvmeQueue::EvictByAge() {
  for (Disk& disk : disks_) disk.evictor.EvictByAge();
}

int NvmeQueue::QueueProbes(CallId call, std::span<const BlockKey> keys) {
  int asked = 0;
  for (Disk& disk : disks_) {
    if (disk.listed || disk.stalled || keys.empty()) continue;
    Probe& probe = disk.probes.emplace_back();
    probe.call = call;
    for (const BlockKey& key : keys) probe.files.push_back({.key = key});
    ++asked;
  }
  return asked;
}

bool NvmeQueue::QueueRead(const BlockKey& key) {
  if (queued_reads_.contains(key)) return true;
  const std::optional<int> number = DiskOf(key);
  if (!number) return false;
  disks_[*number].index.Pin(key);
  disks_[*number].reads.push_back({next_ticket_++, key});
  queued_reads_[key] = *number;
  return true;
}

void NvmeQueue::CancelRead(const BlockKey& key) {
  const auto read = queued_reads_.extract(key);
  if (read.empty()) return;
  Disk& disk = disks_[read.mapped()];
  disk.index.Unpin(read.key());
  disk.reads.erase(std::ranges::find(disk.reads, key, &QueuedRead::key));
}

bool NvmeQueue::QueueWrite(const BlockKey& key, int slot, absl::Time used, absl::Time now) {
  if (disks_.empty() || DiskOf(key)) return false;
  // Keys are hashes, so any of their bytes stripe evenly. The first byte is skipped because it
  // already chooses the file's subfolder.
  const int home = (key.bytes[1] << 8 | key.bytes[2]) % limits_.disks;
  for (int step = 0; step < limits_.disks; ++step) {
    const int number = (home + step) % limits_.disks;
    Disk& disk = disks_[number];
    if (disk.stalled || Quota(disk, now) < limits_.file_bytes) continue;
    const StoredFile file = {.key = key, .size_bytes = limits_.file_bytes, .used = used};
    disk.writes.push_back({.kind = Kind::kWrite, .disk = number, .slot = slot, .file = file});
    return true;
  }
  plan_.errors.push_back(
      {disks_[home].stalled ? CacheFault::kTimeout : disks_[home].refusal, home});
  return false;
}

void NvmeQueue::StartProbes(absl::Time now) {
  if (all_listed()) return;
  for (int i = 0; i < limits_.disks; ++i) {
    Disk& disk = disks_[i];
    if (!listing_started_) Start({.kind = Kind::kList, .disk = i}, {}, now);
    for (; !disk.probes.empty() && CanStart(disk); disk.probes.pop_front()) {
      Probe& probe = disk.probes.front();
      Start({.kind = Kind::kProbe, .disk = i, .call = probe.call}, std::move(probe.files), now);
    }
  }
  listing_started_ = true;
}

// The oldest read goes first, so a caller that consumes its blocks in order never waits for slots
// that its own later blocks hold.
std::optional<NvmeQueue::Read> NvmeQueue::NextRead() const {
  if (queued_reads_.empty()) return std::nullopt;
  std::optional<int> next;
  for (int i = 0; i < limits_.disks; ++i) {
    if (disks_[i].reads.empty() || !CanTransfer(disks_[i])) continue;
    if (!next || disks_[i].reads.front().ticket < disks_[*next].reads.front().ticket) next = i;
  }
  if (!next) return std::nullopt;
  const BlockKey& key = disks_[*next].reads.front().key;
  const BlockTable& table = blocks(*next);
  const std::optional<int> block = table.Find(key);
  if (!block) return Read{*next, key, absl::UnixEpoch()};
  return Read{*next, key, table.used(*block), table.kind(*block)};
}

void NvmeQueue::StartRead(const Read& read, int slot, absl::Time now) {
  queued_reads_.erase(read.key);
  disks_[read.disk].reads.pop_front();
  const StoredFile file = {.key = read.key, .size_bytes = limits_.file_bytes};
  Start({.kind = Kind::kRead, .disk = read.disk, .slot = slot, .file = file}, {file}, now);
  read_meter_.Begin(now);
}

void NvmeQueue::StartBackgroundJobs(absl::Time now) {
  for (int i = 0; i < limits_.disks; ++i) {
    Disk& disk = disks_[i];
    if (!disk.listed || !CanStart(disk)) continue;
    // The listing may have found blocks that were waiting to be written.
    for (; !disk.writes.empty() && DiskOf(disk.writes.front().file.key); disk.writes.pop_front()) {
      outcomes_.push_back({.kind = Outcome::Kind::kWriteEnded, .slot = disk.writes.front().slot});
    }
    if (Running(disk, Kind::kRemove) == 0) StartRemoval(i, now);
    if (Running(disk, Kind::kRemove) == 0) StartWrites(disk, now);
    // An idle disk with queued reads means a deadlock: the reads wait for the slots that the queued
    // writes hold, and they pin the files that must go to make room for those writes.
    if (disk.running_total == 0 && !disk.reads.empty()) DropWrites(i, CacheFault::kFull);
    if (CanStart(disk) && Running(disk, Kind::kUpdateTimes) == 0) {
      std::vector<StoredFile> files = disk.index.TakeTimeUpdates();
      if (!files.empty()) Start({.kind = Kind::kUpdateTimes, .disk = i}, std::move(files), now);
    }
  }
}

void NvmeQueue::StartRemoval(int number, absl::Time now) {
  Disk& disk = disks_[number];
  const int64_t next_writes =
      std::min<int64_t>(std::ssize(disk.writes), limits_.disk_writes - Running(disk, Kind::kWrite));
  const int64_t target_bytes = next_writes == 0
                                   ? limits_.disk_quota_bytes
                                   : Quota(disk, now) - next_writes * limits_.file_bytes;
  std::vector<StoredFile> files = disk.evictor.TakeRemovals(target_bytes, now, evicted_);
  ReportEvictions();
  if (!files.empty()) Start({.kind = Kind::kRemove, .disk = number}, std::move(files), now);
}

void NvmeQueue::StartWrites(Disk& disk, absl::Time now) {
  while (!disk.writes.empty() && CanTransfer(disk) &&
         Running(disk, Kind::kWrite) < limits_.disk_writes &&
         disk.evictor.used_bytes() + limits_.file_bytes <= Quota(disk, now) &&
         !DiskOf(disk.writes.front().file.key)) {
    Start(disk.writes.front(), {disk.writes.front().file}, now);
    disk.writes.pop_front();
    disk.index.BeginWrite();
    write_meter_.Begin(now);
  }
}

void NvmeQueue::Start(Job job, std::vector<StoredFile> files, absl::Time now) {
  ++disks_[job.disk].running[static_cast<size_t>(job.kind)];
  ++disks_[job.disk].running_total;
  job.id = next_job_++;
  job.deadline = now + limits_.deadline;
  plan_.jobs.push_back({job.id, job.kind, job.disk, job.slot, std::move(files)});
  jobs_.push_back(job);
}

std::vector<NvmeQueue::Job>::iterator NvmeQueue::FindJob(JobId id) {
  const auto job = std::ranges::find(jobs_, id, &Job::id);
  REKINDLE_CHECK(job != jobs_.end());
  return job;
}

void NvmeQueue::Found(JobId id, std::span<const StoredFile> files, absl::Time now) {
  Job& job = *FindJob(id);
  Disk& disk = disks_[job.disk];
  if (disk.listed) return;  // What a late probe saw may have been evicted since.
  job.deadline = now + limits_.deadline;
  // A listing that makes progress again ends the stall. Otherwise the disk would stay stalled until
  // the whole listing had finished.
  if (job.kind == Kind::kList && disk.running_total == 1) disk.stalled = false;

  const absl::Time cutoff = now - limits_.max_age;
  for (StoredFile file : files) {
    file.used = std::min(file.used, now);
    if (file.space != 0) {
      disk.evictor.AddForeign(file);
    } else if (disk.index.Holds(file.key)) {
      continue;
    } else if (file.size_bytes == limits_.file_bytes && file.used > cutoff) {
      Gain(disk, file);
    } else if (job.kind == Kind::kList) {
      disk.evictor.AddGarbage(file);
      if (file.size_bytes != limits_.file_bytes)
        plan_.errors.push_back({CacheFault::kCorrupt, job.disk});
    }
  }
}

void NvmeQueue::Finished(JobId id, std::optional<CacheFault> fault, absl::Time now) {
  const auto running = FindJob(id);
  const Job job = std::exchange(*running, jobs_.back());
  jobs_.pop_back();
  Disk& disk = disks_[job.disk];
  if (fault) plan_.errors.push_back({*fault, job.disk});
  if (job.kind == Kind::kRead) FinishRead(job, fault, now);
  if (job.kind == Kind::kWrite) FinishWrite(job, fault, now);
  if (job.kind == Kind::kProbe && !disk.stalled) outcomes_.push_back({.call = job.call});
  if (job.kind == Kind::kRemove && fault) disk.evictor.RemovalFailed(now);
  if (job.kind == Kind::kList) {
    disk.listed = true;
    ++listed_disks_;
    DropProbes(disk);
  }
  --disk.running[static_cast<size_t>(job.kind)];
  if (--disk.running_total == 0) disk.stalled = false;
}

void NvmeQueue::FinishRead(const Job& job, std::optional<CacheFault> fault, absl::Time now) {
  Disk& disk = disks_[job.disk];
  Outcome outcome = {.kind = Outcome::Kind::kSlotReturned, .key = job.file.key, .slot = job.slot};
  if (!disk.stalled) {
    outcome.kind = fault ? Outcome::Kind::kReadFailed : Outcome::Kind::kRead;
    read_meter_.End(fault ? 0 : limits_.block_bytes, now);
  }
  outcomes_.push_back(outcome);
  disk.index.Unpin(job.file.key);
  if (!fault) return;
  disk.index.Forget(job.file.key);
  if (fault != CacheFault::kMissing) disk.evictor.AddGarbage(job.file);
  ReportLoss(job.file.key);
}

void NvmeQueue::FinishWrite(const Job& job, std::optional<CacheFault> fault, absl::Time now) {
  Disk& disk = disks_[job.disk];
  disk.index.EndWrite();
  if (!disk.stalled) write_meter_.End(fault ? 0 : limits_.block_bytes, now);
  // Dropping the block would make the rest of its chain useless, so it is tried again once there is
  // room.
  if (fault == CacheFault::kFull && !disk.stalled && job.attempts + 1 < kMaxWriteAttempts &&
      disk.evictor.used_bytes() >= limits_.file_bytes) {
    ++disk.writes.emplace_front(job).attempts;
  } else {
    outcomes_.push_back({.kind = Outcome::Kind::kWriteEnded, .slot = job.slot});
  }
  if (!fault) {
    Gain(disk, job.file);
    return;
  }
  // Another process removed the partial file or its folder. That says nothing about the disk.
  if (fault == CacheFault::kMissing) return;
  // On a full disk, new blocks go on replacing old ones within the space that the cache already
  // uses. Any other fault stops writes until `retry_at`.
  disk.lowered_quota_bytes = fault == CacheFault::kFull ? disk.evictor.used_bytes() : 0;
  disk.retry_at = now + limits_.retry_after;
  disk.refusal = *fault;
  if (disk.lowered_quota_bytes < limits_.file_bytes) DropWrites(job.disk, *fault);
}

void NvmeQueue::Expire(absl::Time now) {
  for (const Job& job : jobs_) {
    if (job.deadline <= now && !disks_[job.disk].stalled) Stall(job.disk, now);
  }
}

absl::Time NvmeQueue::EvictUsedBy(absl::Time cutoff) {
  absl::Time oldest = absl::InfiniteFuture();
  for (Disk& disk : disks_) {
    oldest = std::min(oldest, disk.evictor.EvictUsedBy(cutoff, evicted_));
    ReportEvictions();
  }
  return oldest;
}

std::optional<NvmeQueue::Outcome> NvmeQueue::TakeOutcome() {
  if (outcomes_.empty()) return std::nullopt;
  const Outcome outcome = outcomes_.front();
  outcomes_.pop_front();
  return outcome;
}

void NvmeQueue::Stall(int number, absl::Time now) {
  Disk& disk = disks_[number];
  disk.stalled = true;
  plan_.errors.push_back({CacheFault::kTimeout, number});
  for (const Job& job : jobs_) {
    if (job.disk != number) continue;
    if (job.kind == Kind::kProbe) outcomes_.push_back({.call = job.call});
    if (job.kind == Kind::kWrite) write_meter_.End(0, now);
    if (job.kind == Kind::kRead) {
      read_meter_.End(0, now);
      outcomes_.push_back(
          {.kind = Outcome::Kind::kReadAbandoned, .key = job.file.key, .slot = job.slot});
    }
  }
  while (!disk.reads.empty()) {
    const BlockKey key = disk.reads.front().key;
    CancelRead(key);
    outcomes_.push_back({.kind = Outcome::Kind::kReadFailed, .key = key});
    plan_.errors.push_back({CacheFault::kTimeout, number});
  }
  DropProbes(disk);
  DropWrites(number, CacheFault::kTimeout);
}

void NvmeQueue::DropProbes(Disk& disk) {
  for (const Probe& probe : disk.probes) outcomes_.push_back({.call = probe.call});
  disk.probes.clear();
}

void NvmeQueue::DropWrites(int number, CacheFault fault) {
  for (const Job& write : disks_[number].writes) {
    outcomes_.push_back({.kind = Outcome::Kind::kWriteEnded, .slot = write.slot});
    plan_.errors.push_back({fault, number});
  }
  disks_[number].writes.clear();
}

void NvmeQueue::Gain(Disk& disk, const StoredFile& file) {
  if (Copies(file.key) == 0) plan_.changes.push_back({file.key, Tier::kNvme, true});
  disk.index.Add(file.key, file.used);
}

void NvmeQueue::ReportLoss(const BlockKey& key) {
  if (Copies(key) == 0) plan_.changes.push_back({key, Tier::kNvme, false});
}

void NvmeQueue::ReportEvictions() {
  for (const BlockKey& key : evicted_) ReportLoss(key);
  evicted_.clear();
}

int NvmeQueue::Copies(const BlockKey& key) const {
  return static_cast<int>(
      std::ranges::count_if(disks_, [&](const Disk& disk) { return disk.index.Holds(key); }));
}

int64_t NvmeQueue::Quota(const Disk& disk, absl::Time now) const {
  return now < disk.retry_at ? disk.lowered_quota_bytes : limits_.disk_quota_bytes;
}

bool NvmeQueue::CanStart(const Disk& disk) const {
  return !disk.stalled && disk.running_total < limits_.disk_jobs;
}

// No disk may use more than half of the slots, because one that hangs keeps the slots of its jobs.
bool NvmeQueue::CanTransfer(const Disk& disk) const {
  const int slots = Running(disk, Kind::kRead) + Running(disk, Kind::kWrite);
  return CanStart(disk) && slots < std::max(1, limits_.slots / 2);
}

absl::Time NvmeQueue::next_deadline() const {
  absl::Time next = absl::InfiniteFuture();
  for (const Job& job : jobs_) {
    if (!disks_[job.disk].stalled) next = std::min(next, job.deadline);
  }
  return next;
}

bool NvmeQueue::any_disk_answers() const { return !std::ranges::all_of(disks_, &Disk::stalled); }

bool NvmeQueue::writes_wait_for_listing() const {
  return !all_listed() && std::ranges::any_of(disks_, [](const Disk& disk) {
    return !disk.listed && !disk.writes.empty();
  });
}

bool NvmeQueue::settled() const {
  return std::ranges::all_of(disks_, [](const Disk& disk) {
    return disk.stalled ||
           (disk.writes.empty() && disk.running_total == Running(disk, Kind::kRead));
  });
}

int64_t NvmeQueue::used_bytes() const {
  int64_t total = 0;
  for (const Disk& disk : disks_) total += disk.evictor.used_bytes();
  return total;
}

Link NvmeQueue::link(absl::Time now) const {
  int64_t blocks = std::ssize(queued_reads_);
  for (const Disk& disk : disks_) blocks += disk.stalled ? 0 : Running(disk, Kind::kRead);
  return {read_meter_.bytes_per_s(now), blocks * limits_.block_bytes};
}

}  // namespace rekindle
