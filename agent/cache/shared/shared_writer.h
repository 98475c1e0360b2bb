#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "agent/cache/shared/backdating.h"
#include "agent/cache/shared/shared_plan.h"
#include "agent/cache/tiers/checkpoint_history.h"
#include "agent/cache/tiers/link_meter.h"
#include "agent/cache/tiers/tier_planner.h"

namespace rekindle {

// Decides what is written to the shared volume, and when garbage collection runs there. Like the
// TierPlanner that it takes blocks from, it owns no thread, file or clock. Not thread-safe.
//
// A chain is the blocks of one request, from its first. The writer queues each chain as a run, and
// works through the runs in order. First a survey marks as used the blocks that the volume has.
// The others are then loaded and written. If one of them cannot be, the run is cut, which drops the
// rest of it. So the volume holds each chain from its start, and readers may bisect. When the
// writer cannot keep up, it drops whole chains. No request ever waits for it. A checkpoint's page
// that cannot be loaded cuts nothing, since later checkpoints do not need it.
//
// When the agent stops, the writer also works through a backlog of all that the node holds,
// whenever no chain waits. It then skips the blocks that it cannot get, and may write more than the
// allowance that shared_quota.h describes.
class SharedWriter {
 public:
  // `limits` must have a shared volume. `tiers` outlives this.
  SharedWriter(const CacheLimits& limits, absl::Duration lease_time, TierPlanner& tiers);

  // Returns how to backdate the chain of a request that has just ended. Call it once for each.
  Backdating Backdate(const PrefixUse& use, const ReuseForecast& forecast, absl::Time now);
  // Queues a chain that was used at `now`. It has checkpoints at `points`.
  void Add(std::span<const BlockKey> keys, const Backdating& backdating, absl::Time now,
           std::vector<int> points = {}, const CheckpointHistory::Update& history = {});

  // Begins saving for a stop, or starts the backlog over. `files` are all that the node holds, the
  // most valuable first. Those that have been saved since the first call are skipped.
  void SaveAll(std::span<const StoredFile> files);
  // Puts a block that has just been computed ahead of the backlog.
  void SaveNew(const StoredFile& file);
  // Both of these end the saving. The writer gives up the lease, if it has it, and then left() is
  // true and it does nothing more. LeaveWhenSaved() first waits until every block is written and
  // the lease's holder has made room for them. Leave() does not wait.
  void LeaveWhenSaved() { finishing_ = true; }
  void Leave();
  bool left() const { return left_; }
  SaveReport saved() const;

  // Takes the answer to a load that the writer asked for. Returns false if it did not ask for it.
  bool TakeLoad(const SlotAnswer& answer);
  // Call this for every job that Plan() has given out, even one that is long overdue.
  void Finished(JobId id, SharedResult result, absl::Time now);

  // Call it before TierPlanner::Plan(), and again if TakeLoad() has returned true since.
  SharedPlan Plan(absl::Time now);

  // Says how this agent's chains on the volume have fared against LRU.
  const LruComparison& comparison() const { return backdater_.comparison(); }
  const LinkMeter& writes() const { return meter_; }
  // Returns the size of all the volume's files, if this agent holds the lease.
  std::optional<int64_t> volume_bytes() const;

 private:
  using Kind = SharedJob::Kind;
  using RunId = int64_t;

  // What a run was made from. See ForEachStoredPage().
  struct Chain {
    size_t blocks = 0;
    BlockKey last_block{};
    std::vector<int> points{};
    int first_new_block = 0;
  };

  struct Run {
    RunId id = 0;
    std::vector<StoredFile> files;
    size_t next = 0;  // The index of the first file that has not been surveyed.
    Chain chain{};
  };

  // The part of a run that one survey covers. `lacking` is filled when the survey has ended.
  struct Batch {
    RunId run = 0;
    std::optional<JobId> survey;
    std::deque<StoredFile> lacking{};
  };

  // A block that has been asked of the tiers, and whose write has not started.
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

  // What saving has done about a block. A block's state only ever moves to a later value.
  enum class Saved : uint8_t { kNotYet, kThereAlready, kWritten };

  // Without a `chain`, each file is taken to be one of its blocks.
  void Queue(std::vector<StoredFile> files, std::optional<Chain> chain = std::nullopt);
  void RecordSaved(const BlockKey& key, Saved saved);
  bool IsSaved(const BlockKey& key) const;
  // Cuts a run that the volume refused, and drops the backlog.
  void GiveUp(RunId run);
  // Returns whether the volume is full, but became so only recently, so that the lease's holder may
  // yet make room.
  bool WaitsForRoom(absl::Time now) const;
  int64_t allowed_bytes() const;
  void Cut(RunId run);
  void CutAll();
  bool IsCut(RunId run) const { return run <= cut_; }
  void OnRefused(CacheFault fault, std::string cause, absl::Time now);
  // Marks late jobs as overdue. Returns when to call it again.
  absl::Time MarkOverdueJobs(absl::Time now);
  void StartSurveys(absl::Time now);
  void StartLoads(absl::Time now);
  void StartWrites(absl::Time now);
  // Returns when to call it again.
  absl::Time StartGcRound(absl::Time now);
  JobId Start(Job job, absl::Time now, const WriterState& state = {});
  void FinishSurvey(JobId id, const Job& job, SharedResult& result);
  void FinishWrite(const Job& job, const SharedResult& result, absl::Time now);
  void FinishGcRound(SharedResult& result, absl::Time now);
  bool has_work() const;
  int64_t quota_files() const { return limits_.shared_quota_bytes / limits_.file_bytes; }

  const CacheLimits limits_;
  const absl::Duration lease_time_;
  TierPlanner& tiers_;
  Backdater backdater_;
  SharedPlan plan_;

  std::deque<Run> runs_;
  int64_t queued_files_ = 0;  // In all of `runs_`.
  std::deque<Batch> batches_;
  std::deque<Outgoing> outgoing_;
  RunId last_run_ = 0;
  RunId cut_ = 0;  // No more is written of this run and those before it.
  // The last block of a checkpoint that lacked a page. Its other pages are not worth writing.
  std::pair<RunId, GroupBlock> incomplete_;
  std::map<JobId, Job> jobs_;
  JobId next_job_ = 1;
  int surveying_ = 0;
  int writing_ = 0;
  int overdue_ = 0;
  LinkMeter meter_;

  // After a refused write, chains are only marked as used until `retry_at_`.
  absl::Time retry_at_ = absl::InfinitePast();
  RemoteError refusal_;
  // When the volume first refused a write as full. A successful write resets it.
  std::optional<absl::Time> full_since_;

  int64_t written_bytes_ = 0;
  GcStatus gc_;
  std::optional<CacheFault> gc_fault_;
  bool gc_is_running_ = false;
  absl::Time last_round_at_ = absl::InfinitePast();

  // A stop goes through these stages in order.
  bool saving_ = false;
  bool finishing_ = false;  // It will leave once everything is saved.
  bool leaving_ = false;    // It takes no more blocks.
  bool final_round_started_ = false;
  bool left_ = false;
  std::deque<StoredFile> backlog_;
  absl::flat_hash_map<BlockKey, Saved> saved_;
  std::string obstacle_;
};

}  // namespace rekindle
