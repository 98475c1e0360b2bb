#include "agent/cache/shared/shared_writer.h"

#include <algorithm>
#include <utility>

#include "agent/cache/chain_pages.h"
#include "agent/cache/shared/shared_quota.h"
#include "core/base/status.h"
#include "core/base/units.h"

namespace rekindle {
namespace {

// A survey covers this many files, which a healthy volume handles well within a job's deadline.
constexpr size_t kSurveyFiles = 64;
// The most tokens whose blocks may wait to be surveyed. With a server's block size that is 65,536
// blocks. It is in tokens so that a simulation with larger blocks falls no further behind.
constexpr int64_t kMaxQueuedTokens = int64_t{1} << 22;

}  // namespace

SharedWriter::SharedWriter(const CacheLimits& limits, absl::Duration lease_time, TierPlanner& tiers)
    : limits_(limits),
      lease_time_(lease_time),
      tiers_(tiers),
      backdater_(tiers.model(), limits.shape, limits.block_tokens, limits.max_age) {}

Backdating SharedWriter::Backdate(const PrefixUse& use, const ReuseForecast& forecast,
                                  absl::Time now) {
  if (saving_ || limits_.eviction == EvictionMode::kLru) return {};
  return backdater_.OnEnd(use, forecast, now);
}

void SharedWriter::Add(std::span<const BlockKey> keys, const Backdating& backdating, absl::Time now,
                       std::vector<int> points, const CheckpointHistory::Update& history) {
  if (leaving_ || keys.empty()) return;
  Chain chain = {keys.size(), keys.back(), std::move(points), history.previous_point};
  // A conversation's new turn includes the blocks of its earlier ones, so those need not wait in
  // the queue. It takes over those of their checkpoints that it does not supersede.
  std::erase_if(runs_, [&](const Run& run) {
    const Chain& earlier = run.chain;
    if (run.next > 0 || earlier.blocks > keys.size() ||
        earlier.last_block != keys[earlier.blocks - 1]) {
      return false;
    }
    for (const int point : earlier.points) {
      const auto place = std::ranges::lower_bound(chain.points, point);
      const bool is_listed = place != chain.points.end() && *place == point;
      if (!is_listed && std::ranges::count(history.superseded_points, point) == 0) {
        chain.points.insert(place, point);
      }
    }
    chain.first_new_block = std::min(chain.first_new_block, earlier.first_new_block);
    queued_files_ -= std::ssize(run.files);
    return true;
  });
  std::vector<StoredFile> files;
  ForEachStoredPage(
      limits_, keys, chain.points, chain.first_new_block, [&](const PlacedPage& page) {
        const absl::Time used = now - backdating.Of(page.last_block) - page.place * kFileTimeStep;
        files.push_back({.key = page.key, .used = used, .of = page.of});
      });
  Queue(std::move(files),
        limits_.shape.is_plain() ? std::nullopt : std::optional(std::move(chain)));
  while (queued_files_ * limits_.block_tokens > kMaxQueuedTokens && runs_.size() > 2) {
    queued_files_ -= std::ssize(runs_[1].files);  // The first may be under way.
    runs_.erase(runs_.begin() + 1);
    plan_.errors.push_back({Tier::kShared, CacheFault::kTimeout,
                            "the volume does not keep up, so some conversations are not written"});
  }
}

// A run is shortened to the size of the quota, because any more would be evicted at once.
void SharedWriter::Queue(std::vector<StoredFile> files, std::optional<Chain> chain) {
  files.resize(std::min(std::ssize(files), quota_files()));
  if (files.empty()) return;
  queued_files_ += std::ssize(files);
  if (!chain) chain = Chain{files.size(), files.back().key};
  runs_.push_back({++last_run_, std::move(files), 0, *std::move(chain)});
}

void SharedWriter::SaveAll(std::span<const StoredFile> files) {
  // The backlog will have the chains that are queued now, in a better order.
  if (!std::exchange(saving_, true)) CutAll();
  retry_at_ = absl::InfinitePast();
  obstacle_ = std::ssize(files) > quota_files() ? "they exceed its quota" : "";
  absl::erase_if(saved_, [](const auto& block) { return block.second == Saved::kNotYet; });
  backlog_.clear();
  for (int64_t i = 0; i < std::ssize(files); ++i) {
    RecordSaved(files[i].key, Saved::kNotYet);
    if (leaving_ || i >= quota_files() || IsSaved(files[i].key)) continue;
    StoredFile file = files[i];
    // The other tiers order a chain's blocks by nanoseconds, which the volume may not keep.
    if (i > 0 && file.used <= files[i - 1].used && !backlog_.empty()) {
      file.used = std::min(file.used, backlog_.back().used - kFileTimeStep);
    }
    backlog_.push_back(file);
  }
}

void SharedWriter::SaveNew(const StoredFile& file) {
  if (!leaving_) Queue({file});
}

void SharedWriter::RecordSaved(const BlockKey& key, Saved saved) {
  if (!saving_) return;
  Saved& known = saved_[key];
  known = std::max(known, saved);
}

bool SharedWriter::IsSaved(const BlockKey& key) const {
  const auto block = saved_.find(key);
  return block != saved_.end() && block->second != Saved::kNotYet;
}

SaveReport SharedWriter::saved() const {
  SaveReport report = {.held = std::ssize(saved_), .obstacle = obstacle_};
  for (const auto& [key, saved] : saved_) {
    if (saved == Saved::kWritten) ++report.written;
    if (saved == Saved::kThereAlready) ++report.there_already;
  }
  return report;
}

void SharedWriter::Leave() {
  GiveUp(last_run_);
  finishing_ = leaving_ = true;
}

void SharedWriter::GiveUp(RunId run) {
  Cut(run);
  backlog_.clear();
}

// Cuts all earlier runs too. Runs are written in order, so those have nothing left to start.
void SharedWriter::Cut(RunId run) {
  cut_ = std::max(cut_, run);
  for (; !runs_.empty() && IsCut(runs_.front().id); runs_.pop_front()) {
    queued_files_ -= std::ssize(runs_.front().files);
  }
  while (!batches_.empty() && IsCut(batches_.front().run)) batches_.pop_front();
}

void SharedWriter::CutAll() { Cut(last_run_); }

bool SharedWriter::TakeLoad(const SlotAnswer& answer) {
  const auto block = std::ranges::find(outgoing_, answer.call, &Outgoing::load);
  if (block == outgoing_.end()) return false;
  block->load.reset();
  block->slot = answer.slot;
  return true;
}

void SharedWriter::Finished(JobId id, SharedResult result, absl::Time now) {
  const Job job = std::move(jobs_.extract(id).mapped());
  if (job.overdue) --overdue_;
  if (job.kind == Kind::kGcRound) return FinishGcRound(result, now);
  if (job.kind == Kind::kSurvey) FinishSurvey(id, job, result);
  if (job.kind == Kind::kWrite) FinishWrite(job, result, now);
  if (!result.fault) return;
  // Garbage collection removed the partial file during the write. The volume still works, so only
  // this run is cut. While the agent is saving for a stop, only the one block is lost.
  if (result.fault == CacheFault::kMissing) {
    plan_.errors.push_back({Tier::kShared, CacheFault::kMissing, std::move(result.cause)});
    if (!saving_) Cut(job.run);
    return;
  }
  OnRefused(*result.fault, std::move(result.cause), now);
  if (job.kind != Kind::kWrite || !WaitsForRoom(now)) return GiveUp(job.run);
  // The block is tried again before the rest of its run, but after those of earlier runs.
  const auto place = std::ranges::lower_bound(batches_, job.run, {}, &Batch::run);
  if (!IsCut(job.run)) batches_.insert(place, {job.run, std::nullopt, {job.files.front()}});
}

void SharedWriter::FinishSurvey(JobId id, const Job& job, SharedResult& result) {
  --surveying_;
  const auto batch = std::ranges::find(batches_, id, &Batch::survey);
  if (batch == batches_.end()) return;
  batch->survey.reset();
  if (result.fault) return;
  batch->lacking.assign(result.lacking.begin(), result.lacking.end());
  auto lacking = result.lacking.begin();
  for (const StoredFile& file : job.files) {
    if (lacking != result.lacking.end() && lacking->key == file.key) {
      ++lacking;
    } else {
      RecordSaved(file.key, Saved::kThereAlready);
    }
  }
}

void SharedWriter::FinishWrite(const Job& job, const SharedResult& result, absl::Time now) {
  --writing_;
  tiers_.EndLoad(job.slot);
  meter_.End(result.written ? limits_.block_bytes : 0, now);
  if (result.fault) return;
  RecordSaved(job.files.front().key, result.written ? Saved::kWritten : Saved::kThereAlready);
  if (!result.written) return;
  written_bytes_ += limits_.file_bytes;
  if (std::exchange(full_since_, std::nullopt)) retry_at_ = absl::InfinitePast();
}

void SharedWriter::FinishGcRound(SharedResult& result, absl::Time now) {
  gc_is_running_ = false;
  last_round_at_ = now;
  left_ = left_ || final_round_started_;
  gc_ = result.gc;
  backdater_.SetTurnover(gc_.turnover, now);
  const std::optional<CacheFault> before = std::exchange(gc_fault_, result.fault);
  if (!result.fault) {
    if (before) retry_at_ = absl::InfinitePast();  // The volume works again.
    return;
  }
  obstacle_ = result.cause;
  const RemoteError error = {Tier::kShared, *result.fault, result.cause};
  // Rounds go on while a fault lasts, so it is reported only when it begins.
  if (before != result.fault) plan_.errors.push_back(error);
  if (result.fault == CacheFault::kUnsupported) refusal_ = error;
}

void SharedWriter::OnRefused(CacheFault fault, std::string cause, absl::Time now) {
  // A full volume is tried again sooner, because the lease's holder will soon have made room.
  retry_at_ = now + (fault == CacheFault::kFull ? lease_time_ / 10 : limits_.retry_after);
  if (fault == CacheFault::kFull && !full_since_) full_since_ = now;
  if (fault != CacheFault::kFull) full_since_.reset();
  refusal_ = {Tier::kShared, fault, std::move(cause)};
  plan_.errors.push_back(refusal_);
  obstacle_ = refusal_.cause;
}

bool SharedWriter::WaitsForRoom(absl::Time now) const {
  return full_since_ && now < *full_since_ + lease_time_ / 2;
}

int64_t SharedWriter::allowed_bytes() const {
  return gc_.cleared_bytes +
         AllowanceBytes(limits_.shared_quota_bytes, limits_.file_bytes, gc_.writers);
}

SharedPlan SharedWriter::Plan(absl::Time now) {
  const absl::Time give_up_at = MarkOverdueJobs(now);
  StartWrites(now);
  if (overdue_ == 0) {
    StartLoads(now);
    StartSurveys(now);
  }
  if (finishing_ && !has_work() && (written_bytes_ <= allowed_bytes() || gc_fault_)) {
    leaving_ = true;
  }
  plan_.wake_at = std::min(give_up_at, StartGcRound(now));
  for (const auto& [id, job] : jobs_) {
    if (!job.overdue) plan_.wake_at = std::min(plan_.wake_at, job.deadline);
  }
  tiers_.SetSharedWorks(overdue_ == 0 && gc_.reachable);
  return std::exchange(plan_, {});
}

// Saving waits out a volume that is slow for a moment, but not one that hangs.
absl::Time SharedWriter::MarkOverdueJobs(absl::Time now) {
  const auto late = [&] {
    return "the volume did not answer within " + FormatTime(limits_.deadline);
  };
  absl::Time give_up_at = absl::InfiniteFuture();
  for (auto& [id, job] : jobs_) {
    if (job.deadline > now) continue;
    give_up_at = std::min(give_up_at, job.deadline + 2 * limits_.deadline);
    if (!std::exchange(job.overdue, true) && overdue_++ == 0) {
      plan_.errors.push_back({Tier::kShared, CacheFault::kTimeout, late()});
    }
  }
  if (!finishing_ || left_) return absl::InfiniteFuture();
  if (now < give_up_at) return give_up_at;
  obstacle_ = late();
  Leave();
  left_ = true;
  return absl::InfiniteFuture();
}

void SharedWriter::StartSurveys(absl::Time now) {
  while (std::ssize(batches_) < kMaxSharedSurveys && surveying_ < kMaxSharedSurveys) {
    if (runs_.empty()) {
      if (backlog_.empty()) return;
      const auto end = backlog_.begin() + std::min<int64_t>(kSurveyFiles, std::ssize(backlog_));
      Queue({backlog_.begin(), end});
      backlog_.erase(backlog_.begin(), end);
    }
    Run& run = runs_.front();
    const auto files =
        std::span(run.files).subspan(run.next, std::min(kSurveyFiles, run.files.size() - run.next));
    run.next += files.size();
    ++surveying_;
    Job job = {.kind = Kind::kSurvey, .run = run.id, .files = {files.begin(), files.end()}};
    batches_.push_back({run.id, Start(std::move(job), now)});
    if (run.next < run.files.size()) continue;
    queued_files_ -= std::ssize(run.files);
    runs_.pop_front();
  }
}

void SharedWriter::StartLoads(absl::Time now) {
  // Writes wait for the first round of garbage collection, which finds out whether the volume has
  // the operations that they need.
  if (last_round_at_ == absl::InfinitePast()) return;
  while (!batches_.empty() && !batches_.front().survey) {
    Batch& batch = batches_.front();
    if (batch.lacking.empty()) {
      batches_.pop_front();
      continue;
    }
    if (now < retry_at_ && WaitsForRoom(now)) return;
    if (now < retry_at_ || gc_fault_ == CacheFault::kUnsupported) {
      plan_.errors.push_back(refusal_);
      obstacle_ = refusal_.cause;
      GiveUp(batch.run);
      continue;
    }
    const int64_t under_way = std::ssize(outgoing_) + writing_;
    if (under_way >= limits_.remote_slots()) return;
    if (!saving_ && written_bytes_ + (under_way + 1) * limits_.file_bytes > allowed_bytes()) return;
    const StoredFile file = batch.lacking.front();
    batch.lacking.pop_front();
    if (IsSaved(file.key) || incomplete_ == std::pair(batch.run, file.of)) continue;
    // The node's own tiers get the true time of use, since the file's may be backdated. At a stop
    // nothing is backdated, and the block may have been used long ago.
    const absl::Time used = saving_ ? file.used : now;
    outgoing_.push_back({batch.run, file, tiers_.LoadOrRecall(file.key, now, used)});
  }
}

// Writes start in the order of the run, so that nothing is written past a block that could not be
// loaded.
void SharedWriter::StartWrites(absl::Time now) {
  for (; !outgoing_.empty() && !outgoing_.front().load; outgoing_.pop_front()) {
    const Outgoing& block = outgoing_.front();
    if (!block.slot) {
      if (block.file.of.group != CacheGroup::kFull) {
        incomplete_ = {block.run, block.file.of};
      } else if (!saving_) {
        Cut(block.run);
      }
      continue;
    }
    if (IsCut(block.run)) {
      tiers_.EndLoad(*block.slot);
      continue;
    }
    ++writing_;
    meter_.Begin(now);
    Start({.kind = Kind::kWrite, .run = block.run, .slot = *block.slot, .files = {block.file}},
          now);
  }
}

absl::Time SharedWriter::StartGcRound(absl::Time now) {
  if (gc_is_running_ || left_ || (leaving_ && has_work())) return absl::InfiniteFuture();
  const bool hurry = gc_.busy || (written_bytes_ > gc_.cleared_bytes && !gc_fault_);
  const absl::Time due = last_round_at_ + lease_time_ / (hurry ? 100 : 10);
  if (now < due && !leaving_) return due;
  gc_is_running_ = true;
  final_round_started_ = leaving_;
  const bool out_of_room = full_since_ && now - limits_.retry_after < retry_at_;
  Start({.kind = Kind::kGcRound}, now, {written_bytes_, out_of_room, saving_, leaving_});
  return absl::InfiniteFuture();
}

JobId SharedWriter::Start(Job job, absl::Time now, const WriterState& state) {
  job.deadline = now + limits_.deadline;
  plan_.jobs.push_back({next_job_, job.kind, job.slot, job.files, state});
  jobs_.emplace(next_job_, std::move(job));
  return next_job_++;
}

bool SharedWriter::has_work() const {
  return !backlog_.empty() || !runs_.empty() || !batches_.empty() || !outgoing_.empty() ||
         writing_ > 0;
}

std::optional<int64_t> SharedWriter::volume_bytes() const {
  return overdue_ == 0 && !left_ ? gc_.volume_bytes : std::nullopt;
}

}  // namespace rekindle
