#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "agent/cache/shared/shared_plan.h"
#include "agent/cache/tiers/link_meter.h"
#include "agent/cache/tiers/tier_planner.h"

namespace rekindle {

// Decides what is written to the shared volume, and when its upkeep runs. Like the TierPlanner that
// it takes blocks from, it owns no thread, file or clock.
//
// It works through runs of blocks, in order. A survey marks as used those that the volume has, and
// the rest are loaded and written. A chain is one run, which ends at the first block that cannot be
// written: the volume holds chains from their start, so readers may bisect. When it cannot keep up,
// whole chains are dropped. No request ever waits for it.
//
// At a stop it also works through a backlog of all that the node holds, whenever no chain waits.
// It then passes over blocks that it cannot get, and is not held to its allowance.
class SharedWriter {
 public:
  // `limits` has a shared volume. `ledger` outlives this.
  SharedWriter(const CacheLimits& limits, absl::Duration lease_time, TierPlanner& ledger);

  // A chain, from its start, that was used now.
  void Add(std::span<const BlockKey> keys, const ReuseForecast& forecast, absl::Time now);

  // Begins the stop, or starts its backlog over. `files` are all that the node holds, the most
  // valuable first. Those that this stop has saved already are not looked at again.
  void SaveAll(std::span<const StoredFile> files);
  // Puts a block that has just been computed ahead of the backlog.
  void SaveNew(const StoredFile& file);
  // Both end the stop: the writer hands over the upkeep and does nothing more. The first waits
  // until all is written and the lease's holder has made room for it. The second does not wait.
  void LeaveWhenSaved() { finishing_ = true; }
  void Leave();
  bool left() const { return left_; }
  SaveReport saved() const;

  // Takes the answer to a load, if that was its own.
  bool TakeLoad(const SlotAnswer& answer);
  // Each job must finish, however late.
  void Finished(JobId id, SharedResult result, absl::Time now);

  // Call it before the ledger's, and again if a load was taken.
  SharedPlan Plan(absl::Time now);

  const LinkMeter& writes() const { return meter_; }
  // The volume's contents, if this agent holds the lease.
  std::optional<int64_t> volume_bytes() const;

 private:
  using Kind = SharedJob::Kind;
  using RunId = int64_t;

  struct Run {
    RunId id = 0;
    std::vector<StoredFile> files;
    size_t next = 0;  // To survey.
  };

  // Part of a run that is being surveyed, and then those of its files that the volume lacks.
  struct Batch {
    RunId run = 0;
    std::optional<JobId> survey;
    std::deque<StoredFile> lacking{};
  };

  // A block between the call for it and its write.
  struct Outgoing {
    RunId run = 0;
    StoredFile file;
    std::optional<CallId> load;
    std::optional<int> slot{};
  };

  struct Job {
    Kind kind = Kind::kSurvey;
    RunId run = 0;
    int slot = -1;
    std::vector<StoredFile> files{};
    absl::Time deadline{};
    bool overdue = false;
  };

  // What this stop has done about a block. It only moves down the list.
  enum class Saved : uint8_t { kNotYet, kThereAlready, kWritten };

  void Queue(std::vector<StoredFile> files);
  void Note(const BlockKey& key, Saved saved);
  bool IsSaved(const BlockKey& key) const;
  // Cuts a run that the volume refused, and the backlog with it.
  void GiveUp(RunId run);
  // Whether the volume is full, but for so short a time that the lease's holder may yet make room.
  bool WaitsForRoom(absl::Time now) const;
  int64_t allowed_bytes() const;
  void Cut(RunId run);
  void CutAll();
  bool IsCut(RunId run) const { return run <= cut_; }
  void Refuse(CacheFault fault, std::string cause, absl::Time now);
  // Returns when to call it again.
  absl::Time Expire(absl::Time now);
  void StartSurveys(absl::Time now);
  void StartLoads(absl::Time now);
  void StartWrites(absl::Time now);
  // Returns when to call it again.
  absl::Time StartUpkeep(absl::Time now);
  JobId Start(Job job, absl::Time now, const WriterState& state = {});
  void FinishSurvey(JobId id, const Job& job, SharedResult& result);
  void FinishWrite(const Job& job, const SharedResult& result, absl::Time now);
  void FinishUpkeep(SharedResult& result, absl::Time now);
  bool has_work() const;
  int64_t quota_files() const { return limits_.shared_quota_bytes / limits_.file_bytes; }

  const CacheLimits limits_;
  const absl::Duration lease_time_;
  TierPlanner& ledger_;
  SharedPlan plan_;

  std::deque<Run> runs_;
  int64_t queued_files_ = 0;  // Of `runs_`.
  std::deque<Batch> batches_;
  std::deque<Outgoing> outgoing_;
  RunId last_run_ = 0;
  RunId cut_ = 0;  // No more is written of this run and those before it.
  std::map<JobId, Job> jobs_;
  JobId next_job_ = 1;
  int surveying_ = 0;
  int writing_ = 0;
  int overdue_ = 0;
  LinkMeter meter_;

  // After a refused write, chains are only marked as used until `retry_at_`.
  absl::Time retry_at_ = absl::InfinitePast();
  RemoteError refusal_;
  std::optional<absl::Time> full_since_;  // Of the first refusal as full since the last write.

  int64_t written_bytes_ = 0;
  GcStatus news_;
  std::optional<CacheFault> upkeep_fault_;
  bool upkeep_runs_ = false;
  absl::Time last_upkeep_ = absl::InfinitePast();

  bool saving_ = false;
  bool finishing_ = false;
  bool leaving_ = false;
  bool last_upkeep_started_ = false;
  bool left_ = false;
  std::deque<StoredFile> backlog_;
  absl::flat_hash_map<BlockKey, Saved> saved_;
  std::string obstacle_;
};

}  // namespace rekindle
