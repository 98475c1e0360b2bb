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
#include "agent/cache/tiers/nvme_index.h"

namespace rekindle {

// The NVMe half of TierPlanner: which disk holds a block, and which job each disk runs next.
//
// A disk runs probes first, then reads, then removals, writes and restamps. It writes nothing until
// it has been listed, or while it removes, so its quota always holds. Once a job is overdue the
// disk is stalled: it is given nothing and seems empty, until all its jobs have returned.
class NvmeQueue {
 public:
  // What became of a probe, read or write. Each that was queued ends in exactly one of these, or in
  // kReadAbandoned and then kSlotReturned.
  struct Outcome {
    enum class Kind : uint8_t {
      kProbed,
      kRead,
      kReadFailed,     // `slot` is -1 if the read never started.
      kReadAbandoned,  // The disk may still write to `slot`,
      kSlotReturned,   // and now it will not.
      kWriteEnded,     // Written or not.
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

  // Adds its jobs, changes and errors to `plan`.
  NvmeQueue(const CacheLimits& limits, PolicyFactory new_policy, CachePlan& plan);

  // A disk that holds the block and is not stalled.
  std::optional<int> DiskOf(const BlockKey& key) const;
  void Use(const BlockKey& key, absl::Time used, ReuseClass kind);
  // Of a chain, from its start. While the disks have room, all are.
  int BlocksWorthWriting(const ReuseForecast& forecast);
  // As NvmeIndex's.
  void EvictByAge();

  // Asks each disk that is still being listed for `keys`. Returns how many were asked.
  int QueueProbes(CallId call, std::span<const BlockKey> keys);
  // Returns false if no disk can give the block. Queues one read however often it is called.
  bool QueueRead(const BlockKey& key);
  // Does nothing if the read has started.
  void CancelRead(const BlockKey& key);
  // Returns false if the block is on a disk already, or none takes writes now.
  bool QueueWrite(const BlockKey& key, int slot, absl::Time used, absl::Time now);

  // One round of planning is StartProbes(), then StartRead() for as long as NextRead() gives one
  // and there are slots, then StartBackgroundJobs().
  void StartProbes(absl::Time now);
  std::optional<Read> NextRead() const;
  void StartRead(const Read& read, int slot, absl::Time now);
  void StartBackgroundJobs(absl::Time now);

  void Found(JobId id, std::span<const StoredFile> files, absl::Time now);
  void Finished(JobId id, std::optional<CacheFault> fault, absl::Time now);
  // Stalls the disks that have an overdue job.
  void Expire(absl::Time now);
  // Lets go of the files that were last used at `cutoff` or before. Returns when the oldest of the
  // others was used.
  absl::Time DropUsedBy(absl::Time cutoff);
  // The oldest that has not been taken.
  std::optional<Outcome> TakeOutcome();

  absl::Time next_deadline() const;
  bool any_disk_answers() const;
  bool all_listed() const { return listed_disks_ == limits_.disks; }
  bool writes_wait_for_listing() const;
  // Whether, after a round of planning, only reads and stalled disks have work left.
  bool settled() const;
  int64_t used_bytes() const;
  const BlockTable& blocks(int disk) const { return disks_[disk].folder.blocks(); }
  Link link(absl::Time now) const;
  const LinkMeter& reads() const { return read_meter_; }
  const LinkMeter& writes() const { return write_meter_; }

 private:
  using Kind = DiskJob::Kind;

  struct Job {
    Kind kind = Kind::kList;
    int disk = 0;
    int slot = -1;
    StoredFile file{};  // Of a read or a write.
    CallId call = 0;    // Of a probe.
    int attempts = 0;   // Of a write: how often it has found the disk full.
    JobId id = 0;
    absl::Time deadline = absl::InfiniteFuture();
  };

  struct Probe {
    CallId call = 0;
    std::vector<StoredFile> files;
  };

  struct QueuedRead {
    int64_t ticket = 0;
    BlockKey key;
  };

  struct Disk {
    Disk(int64_t file_bytes, std::unique_ptr<EvictionPolicy> policy)
        : folder(file_bytes, std::move(policy)) {}

    NvmeIndex folder;
    bool listed = false;
    bool stalled = false;
    std::deque<Probe> probes;
    std::deque<QueuedRead> reads;
    std::deque<Job> writes;
    std::array<int, static_cast<size_t>(Kind::kUpdateTimes) + 1> running{};  // By kind.
    int running_total = 0;

    // After a refused write, and until `retry_at`, this stands in for the quota.
    int64_t lowered_quota_bytes = 0;
    absl::Time retry_at = absl::InfinitePast();
    CacheFault refusal = CacheFault::kIo;

    // The files of the removal under way, and those of removals that failed, which are tried again.
    std::vector<StoredFile> removing;
    std::vector<StoredFile> unremoved;
    absl::Time remove_again_at = absl::InfiniteFuture();
  };

  int64_t Quota(const Disk& disk, absl::Time now) const;
  bool CanStart(const Disk& disk) const;
  bool CanTransfer(const Disk& disk) const;
  static int Running(const Disk& disk, Kind kind) {
    return disk.running[static_cast<size_t>(kind)];
  }
  std::vector<Job>::iterator FindJob(JobId id);
  int Copies(const BlockKey& key) const;

  void Start(Job job, std::vector<StoredFile> files, absl::Time now);
  void StartRemoval(int index, absl::Time now);
  void StartWrites(Disk& disk, absl::Time now);
  void FinishRead(const Job& job, std::optional<CacheFault> fault, absl::Time now);
  void FinishWrite(const Job& job, std::optional<CacheFault> fault, absl::Time now);
  void Stall(int index, absl::Time now);
  void DropProbes(Disk& disk);
  void DropWrites(int index, CacheFault fault);
  void Gain(Disk& disk, const StoredFile& file);
  void ReportLoss(const BlockKey& key);
  void ReportEvictions();

  const CacheLimits limits_;
  CachePlan& plan_;
  std::deque<Disk> disks_;
  std::vector<Job> jobs_;                            // A few for each disk.
  absl::flat_hash_map<BlockKey, int> queued_reads_;  // The disk of each.
  std::deque<Outcome> outcomes_;
  std::vector<BlockKey> evicted_;  // Not reported yet.
  bool listing_started_ = false;
  int listed_disks_ = 0;
  JobId next_job_ = 1;
  int64_t next_ticket_ = 0;
  LinkMeter read_meter_;
  LinkMeter write_meter_;
};

}  // namespace rekindle
