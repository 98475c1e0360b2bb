#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"
#include "agent/cache/tiers/call_table.h"
#include "agent/cache/tiers/checkpoint_locator.h"
#include "agent/cache/tiers/host_slots.h"
#include "agent/cache/tiers/nvme_queue.h"
#include "agent/cache/tiers/nvme_write_pacer.h"
#include "agent/cache/tiers/remote_read_queue.h"
#include "agent/cache/tiers/reuse_learner.h"
#include "agent/cache/tiers/source_selector.h"

namespace rekindle {

// Takes each lookup, load and store from its call to its answer, across host memory, the NVMe disks
// and reads from outside the node. It leaves each kind of decision to one of its parts:
//   CallTable         when a call has waited too long
//   HostSlots         which slot a block gets, and what is evicted from host memory
//   SourceSelector    where a block comes from
//   CheckpointLocator where a prompt's checkpoints are
//   NvmeWritePacer    when a block is written to a disk
//   NvmeQueue         which job each disk runs next; its NvmeEvictors evict from NVMe
//   RemoteReadQueue   which read of the shared volume or of a peer runs next
//   ReuseLearner      which blocks are worth keeping
//
// Loads get slots before stores. A slot is only ever held for a caller or a job, never while
// waiting for another slot, so no queue can deadlock. Every call is answered once, by its deadline.
//
// It owns no thread, file or clock: events and the time go in, and Plan() says what to do. The same
// events give the same plans. Times must never go back, and must share an epoch with the times of
// the files. Not thread-safe.
class TierPlanner {
 public:
  explicit TierPlanner(const CacheLimits& limits);

  // These are the calls of BlockStore. A later plan answers each CallId.
  CallId Lookup(std::vector<BlockKey> keys, absl::Time now, std::optional<PeerPrefix> peer = {},
                std::string tenant = {});
  CallId Load(const BlockKey& key, absl::Time now, SourceHint where = {});
  CallId Store(const BlockKey& key, absl::Time now, bool to_disk = true);
  ReuseUpdate Touch(const PrefixUse& use, absl::Time now);
  // Makes a page count as the least recently used one of each tier that holds it.
  void Demote(const BlockKey& key);

  // Loads a block before any request needs it. A copy from the shared volume counts as last used at
  // `used`, so that prefetching keeps no block past its maximum age.
  CallId Prefetch(const BlockKey& key, absl::Time now, absl::Time used);
  // Loads a block from host memory or a disk only. It never waits for another node, so two agents
  // that pull from each other cannot deadlock.
  CallId LoadLocal(const BlockKey& key, absl::Time now);
  // Loads a block from host memory or a disk, or else recalls it from device memory. A recalled
  // copy counts as last used at `used`.
  CallId LoadOrRecall(const BlockKey& key, absl::Time now, absl::Time used);
  // Ends one of a plan's `recalls`: each engine has called Store(), or lacks the block.
  void RecallFinished(const BlockKey& key);

  // A slot that answers a load or a store must be given back through the matching one of these.
  void EndLoad(int slot) { host_.Unpin(slot); }
  void EndStore(int slot, bool filled, absl::Time now);

  // For saving at shutdown, this queues the write of a slot that a load holds, even if the block
  // did not seem worth a write.
  void WriteToDisk(int slot, absl::Time now) { pacer_.ForceWrite(slot, now); }
  // For saving at shutdown, this makes the disks evict their least recently used blocks. The
  // adaptive policy might choose the blocks that have just been saved.
  void EvictFromDisksByAge() { nvme_.EvictByAge(); }

  // These report on the jobs of earlier plans. Every job must finish, however late.
  void DiskFound(JobId job, std::span<const StoredFile> files, absl::Time now);
  void DiskFinished(JobId job, std::optional<CacheFault> fault, absl::Time now);
  void RemoteFinished(JobId job, RemoteResult result, absl::Time now);
  // Passes on what the SharedWriter has seen of the volume, which is not read while it does not
  // work.
  void SetSharedWorks(bool works) { remote_.set_shared_works(works); }

  // Call it at the start, after any run of events, and at the last plan's `wake_at`.
  CachePlan Plan(absl::Time now);

  // Whether, as of the last plan, every disk that answers is listed, within its quota and up to
  // date.
  bool settled() const { return nvme_.settled(); }
  // Returns the nearest tier on this node that can deliver the block.
  std::optional<Tier> NearestTier(const BlockKey& key) const { return sources_.NearestTier(key); }
  bool IsOnDisk(const BlockKey& key) const { return nvme_.DiskOf(key).has_value(); }
  // Whether the blocks on their way to the disks leave room for another.
  bool has_room_for_write() const { return pacer_.has_room(); }
  int64_t used_bytes(Tier tier) const;
  PerTier<Link> links(absl::Time now) const;
  // These measure the disks' reads and writes, and the reads from the shared volume or from peers.
  const LinkMeter& reads() const { return nvme_.reads(); }
  const LinkMeter& writes() const { return nvme_.writes(); }
  const LinkMeter& remote_reads(Tier tier) const { return remote_.meter(tier); }
  // Lists the blocks of the host and NVMe tiers with their last use. A block in both appears twice.
  std::vector<StoredFile> Contents() const;
  const ReuseModel& model() const { return learner_.model(); }
  // Says how host memory or NVMe has fared against LRU.
  const LruComparison& comparison(Tier tier) const { return learner_.comparison(tier); }

 private:
  // The time of last use and the ReuseClass that a waiting store's block will have in its slot.
  struct Arrival {
    absl::Time used;
    ReuseClass kind = kInDemandClass;
  };

  void Use(const BlockKey& key, absl::Time used, ReuseClass kind);

  // Lookups and loads begin here, and go on in Resume() once any disk probes have returned.
  void ProbeThenResume(CallId id, std::span<const BlockKey> keys, absl::Time now);
  void Resume(CallId id, absl::Time now);
  void AnswerLookup(CallId id, absl::Time now);

  // Answers the loads that wait for `key`, unless its block is on its way or can be fetched.
  void ServeLoads(const BlockKey& key);
  // Lets the loads that wait for `key` try their next source, because `failed` did not deliver.
  void TryNextSource(const BlockKey& key, Tier failed);
  void AnswerLoads(const BlockKey& key, std::optional<int> slot, Tier source);
  void StartReads(absl::Time now);
  // Returns the latest CacheCall::used among the loads that wait for the block.
  std::optional<absl::Time> LatestUse(const BlockKey& key) const;

  // Gives slots to the waiting stores, or refuses them. Returns when to call it again.
  absl::Time ServeStores(absl::Time now);
  void AnswerNextStore(std::optional<int> slot);
  void RefuseWaitingStores();

  void ExpireCalls(absl::Time now);
  void ExpireLoad(CallId id, absl::Time now);
  // Evicts the blocks that have reached the maximum age. Returns when the next one will.
  absl::Time ExpireBlocks(absl::Time now);

  // Acts on what became of queued probes, reads and writes. Returns true if there was any outcome.
  bool ApplyOutcomes(absl::Time now);
  void Apply(const NvmeQueue::Outcome& outcome, absl::Time now);
  void Apply(const RemoteReadQueue::Outcome& outcome, absl::Time now);

  const CacheLimits limits_;
  CachePlan plan_;  // The next plan, which this class and its parts add to as events come.
  CallTable calls_;
  ReuseLearner learner_;
  HostSlots host_;
  NvmeQueue nvme_;
  RemoteReadQueue remote_;
  NvmeWritePacer pacer_;
  SourceSelector sources_;
  CheckpointLocator checkpoints_;

  std::optional<absl::Time> first_plan_;
  absl::flat_hash_map<BlockKey, absl::InlinedVector<CallId, 2>> waiting_loads_;
  std::deque<CallId> waiting_stores_;
  absl::flat_hash_map<BlockKey, Arrival> arrivals_;  // The blocks of `waiting_stores_`.
};

}  // namespace rekindle
