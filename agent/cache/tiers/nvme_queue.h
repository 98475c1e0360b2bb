#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"
#include "agent/cache/tiers/link_meter.h"
#include "agent/cache/tiers/nvme_evictor.h"
#include "agent/cache/tiers/nvme_index.h"

namespace rekindle {

// Knows which NVMe disk holds a block, and decides which job each disk runs next. Each disk has an
// NvmeIndex of its blocks, and an NvmeEvictor that chooses the files to remove.
//
// At the start every disk is listed. Until that ends, a probe asks the disk about particular
// blocks. A disk runs probes first, then reads, removals, writes and updates of the files' times.
// It starts no write before it has been listed or during a removal, so its quota always holds.
//
// Once a job is overdue, its disk is stalled: it gets no jobs and seems empty until all its jobs
// have returned. Not thread-safe.
class NvmeQueue {
 public:
  // What became of a queued probe, read or write. Each ends in exactly one outcome, with two
  // exceptions: kReadAbandoned is followed by kSlotReturned, and a cancelled read has no outcome.
  struct Outcome {
    enum class Kind : uint8_t {
      kProbed,
      kRead,
      kReadFailed,     // `slot` is -1 if the read never started.
      kReadAbandoned,  // The read is overdue, and the disk may still write to `slot`.
      kSlotReturned,   // An abandoned read has returned, so `slot` may be reused.
      kWriteEnded,     // The write succeeded, failed or was dropped.
    };

    Kind kind = Kind::kProbed;
    CallId call = 0;
    BlockKey key{};
    int slot = -1;
  };

  struct Read {
    int disk = 0;
    BlockKey key;
    absl::Time used;
    ReuseClass kind = kAnyClass;
  };

  // It adds its jobs, changes and errors to `plan`, which must outlive it.
  NvmeQueue(const CacheLimits& limits, PolicyFactory new_policy, CachePlan& plan);

  // Returns a disk that holds the block and is not stalled.
  std::optional<int> DiskOf(const BlockKey& key) const;
  void Use(const BlockKey& key, absl::Time used, ReuseClass kind);
  void Demote(const BlockKey& key) {
    for (Disk& disk : disks_) disk.index.Demote(key);
  }
  // Returns how many blocks at the start of a chain are worth writing. While the disks have room,
  // all of them are.
  int BlocksWorthWriting(const ReuseForecast& forecast);
  // From now on every disk evicts its least recently used block first, whatever its policy says.
  void EvictByAge();

  // Asks each disk that is still being listed for `keys`. Returns how many were asked.
  int QueueProbes(CallId call, std::span<const BlockKey> keys);
  // Returns false if no disk can deliver the block. A block whose read is queued is not queued
  // again.
  bool QueueRead(const BlockKey& key);
  // Does nothing if the read has started.
  void CancelRead(const BlockKey& key);
  // Returns false if the block is on a disk already, or none takes writes now.
  bool QueueWrite(const BlockKey& key, int slot, absl::Time used, absl::Time now);

  // One round of planning calls StartProbes(), then StartRead() for as long as NextRead() gives a
  // read and there are slots, and then StartBackgroundJobs().
  void StartProbes(absl::Time now);
  std::optional<Read> NextRead() const;
  void StartRead(const Read& read, int slot, absl::Time now);
  void StartBackgroundJobs(absl::Time now);

  // These report the files that a listing or a probe has found so far, and the end of any job.
  void Found(JobId id, std::span<const StoredFile> files, absl::Time now);
  void Finished(JobId id, std::optional<CacheFault> fault, absl::Time now);
  // Stalls the disks that have an overdue job.
  void Expire(absl::Time now);
  // Evicts the files that were last used at `cutoff` or before. Returns when the oldest of the
  // others was used.
  absl::Time EvictUsedBy(absl::Time cutoff);
  // Returns the oldest outcome that has not been taken yet.
  std::optional<Outcome> TakeOutcome();

  absl::Time next_deadline() const;
  bool any_disk_answers() const;
  bool all_listed() const { return listed_disks_ == limits_.disks; }
  bool writes_wait_for_listing() const;
  // Whether, after a round of planning, only reads and stalled disks have work left.
  bool settled() const;
  int64_t used_bytes() const;
  const BlockTable& blocks(int disk) const { return disks_[disk].index.blocks(); }
  Link link(absl::Time now) const;
  const LinkMeter& reads() const { return read_meter_; }
  const LinkMeter& writes() const { return write_meter_; }

 private:
  using Kind = DiskJob::Kind;

  struct Job {
    Kind kind = Kind::kList;
    int disk = 0;
    int slot = -1;
    StoredFile file{};  // The file of a read or a write.
    CallId call = 0;    // The call that a probe is for.
    int attempts = 0;   // How often a write has found the disk full.
    JobId id = 0;
    absl::Time deadline = absl::InfiniteFuture();
  };

  struct Probe {
    CallId call = 0;
    std::vector<StoredFile> files;
  };

  struct QueuedRead {
    int64_t ticket = 0;  // Orders the reads of all disks by their arrival.
    BlockKey key;
  };

  struct Disk {
    Disk(int64_t file_bytes, std::unique_ptr<EvictionPolicy> policy)
        : index(file_bytes, std::move(policy)), evictor(file_bytes, index) {}

    NvmeIndex index;
    NvmeEvictor evictor;
    bool listed = false;
    bool stalled = false;
    std::deque<Probe> probes;
    std::deque<QueuedRead> reads;
    std::deque<Job> writes;
    std::array<int, static_cast<size_t>(Kind::kUpdateTimes) + 1> running{};  // Jobs, by kind.
    int running_total = 0;

    // After the disk has refused a write, and until `retry_at`, this replaces its quota.
    int64_t lowered_quota_bytes = 0;
    absl::Time retry_at = absl::InfinitePast();
    CacheFault refusal = CacheFault::kIo;
  };

  int64_t Quota(const Disk& disk, absl::Time now) const;
  bool CanStart(const Disk& disk) const;
  bool CanTransfer(const Disk& disk) const;
  static int Running(const Disk& disk, Kind kind) {
    return disk.running[static_cast<size_t>(kind)];
  }
  std::vector<Job>::iterator FindJob(JobId id);
  // Counts the disks that hold the block, stalled ones included.
  int Copies(const BlockKey& key) const;

  void Start(Job job, std::vector<StoredFile> files, absl::Time now);
  void StartRemoval(int number, absl::Time now);
  void StartWrites(Disk& disk, absl::Time now);
  void FinishRead(const Job& job, std::optional<CacheFault> fault, absl::Time now);
  void FinishWrite(const Job& job, std::optional<CacheFault> fault, absl::Time now);
  void Stall(int number, absl::Time now);
  void DropProbes(Disk& disk);
  void DropWrites(int number, CacheFault fault);
  // These tell the plan when the tier gains its first copy of a block or loses its last.
  void Gain(Disk& disk, const StoredFile& file);
  void ReportLoss(const BlockKey& key);
  void ReportEvictions();

  const CacheLimits limits_;
  CachePlan& plan_;
  std::deque<Disk> disks_;
  std::vector<Job> jobs_;                            // The running jobs, a few for each disk.
  absl::flat_hash_map<BlockKey, int> queued_reads_;  // The disk of each queued read.
  std::deque<Outcome> outcomes_;
  std::vector<BlockKey> evicted_;  // Evictions that are not in the plan yet.
  bool listing_started_ = false;
  int listed_disks_ = 0;
  JobId next_job_ = 1;
  int64_t next_ticket_ = 0;
  LinkMeter read_meter_;
  LinkMeter write_meter_;
};

}  // namespace rekindle
