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
#include "agent/cache/tiers/block_table.h"
#include "agent/cache/tiers/eviction_policy.h"
#include "agent/cache/tiers/nvme_queue.h"
#include "agent/cache/tiers/remote_read_queue.h"

namespace rekindle {

// The bookkeeping of the host and NVMe tiers, and of reads from outside the node. It owns no
// thread, file or clock: events and the time go in, and Plan() says what to do. The same events
// give the same plans. Times never go back, and share an epoch with those of the files.
//
// Host memory is a row of slots. One that is in use is in exactly one state:
//   filling   lent to a store
//   reading   a disk, the shared volume or a peer is writing to it
//   ready     holds a block; evictable unless a load has it or it waits to be written
// Loads get slots before stores, and blocks on their way to a disk never hold more than half of
// them. A slot is only ever held for a caller or a disk job, never while waiting for another slot,
// so no queue can deadlock. Every call is answered once, by its deadline.
class TierPlanner {
 public:
  explicit TierPlanner(const CacheLimits& limits);

  // As in BlockStore. The answer is in a later plan.
  CallId Lookup(std::vector<BlockKey> keys, absl::Time now, std::optional<PeerPrefix> peer = {},
                std::string tenant = {});
  CallId Load(const BlockKey& key, absl::Time now, SourceHint where = {});
  CallId Store(const BlockKey& key, absl::Time now, bool to_disk = true);
  ReuseUpdate Touch(const PrefixUse& visit, absl::Time now);
  // Loads a block ahead of any request. A copy from the shared volume counts as last used at
  // `used`, so that guesses keep no block past its age.
  CallId Prefetch(const BlockKey& key, absl::Time now, absl::Time used);

  // These two are for a stop. The first queues the write of a slot that a load has, even if the
  // block did not seem worth one. After the second, such writes replace the least recently used
  // blocks: the adaptive policy might choose the ones that have just been saved.
  void WriteToDisk(int slot, absl::Time now);
  void EvictFromDisksByAge() { nvme_.EvictByAge(); }

  // Loads that never leave the node. The first waits for nothing but a disk, so two agents that
  // pull from each other cannot wait in a circle. The second may also have the engines store the
  // block again: RecallFinished() says that they have been asked. The copy counts as last used at
  // `used`.
  CallId LoadLocal(const BlockKey& key, absl::Time now);
  CallId LoadOrRecall(const BlockKey& key, absl::Time now, absl::Time used);
  void RecallFinished(const BlockKey& key);

  // Give back the slot of a load, and of a store.
  void EndLoad(int slot);
  void EndStore(int slot, bool filled, absl::Time now);

  // News of a job from an earlier plan. Each job must finish, however late.
  void Found(JobId job, std::span<const StoredFile> files, absl::Time now);
  void Finished(JobId job, std::optional<CacheFault> fault, absl::Time now);
  void RemoteFinished(JobId job, RemoteResult result, absl::Time now);
  // What others know of the shared volume. It is not read while it does not work.
  void SetSharedWorks(bool works) { remote_.set_shared_works(works); }

  // Call it at the start, after any run of events, and at the last plan's `wake_at`.
  CachePlan Plan(absl::Time now);

  // As of the last plan: whether every disk that answers is listed, within its quota and up to
  // date.
  bool settled() const { return nvme_.settled(); }
  std::optional<Tier> NearestTier(const BlockKey& key) const;
  bool IsOnDisk(const BlockKey& key) const { return nvme_.DiskOf(key).has_value(); }
  // Whether the blocks on their way to the disks leave room for another.
  bool MayTakeSlotForStore() const;
  int64_t used_bytes(Tier tier) const;
  PerTier<Link> links(absl::Time now) const;
  const LinkMeter& reads() const { return nvme_.reads(); }
  const LinkMeter& writes() const { return nvme_.writes(); }
  const LinkMeter& remote_reads(Tier tier) const { return remote_.meter(tier); }
  // The blocks of the host and NVMe tiers, with their last use. One that both have comes twice.
  std::vector<StoredFile> Contents() const;
  const ReuseModel& model() const { return model_; }

 private:
  struct Slot {
    bool ready = false;
    bool unwritten = false;              // Its write is queued or under way.
    bool declined = false;               // It is not worth a write, as far as is known.
    bool postponed = false;              // It is in `postponed_`, for this block or an earlier one.
    std::optional<Tier> fetched_from{};  // If it came from outside the node.
  };

  struct Call {
    enum class Kind : uint8_t { kLookup, kLoad, kStore, kAnswered };

    Kind kind = Kind::kLookup;
    int probes = 0;
    absl::Time deadline;
    BlockKey key;                // Of a load or a store.
    std::vector<BlockKey> keys;  // Of a lookup.
    std::string tenant{};        // Of a lookup.
    bool to_disk = true;         // Of a store.
    PeerPrefix peer{};           // A load's has only the URL.
    // Of a lookup: whether the shared volume was asked, and the run of `keys` that it holds.
    bool asked_shared = false;
    int shared_begin = 0;
    int shared_end = 0;
    // Of a load: where it expects its block, and where else it may still try.
    Tier expected = Tier::kHost;
    bool try_shared = false;
    bool try_device = false;
    absl::Time used{};  // Of a load: the time of use for a copy from a device or outside the node.
  };

  CallId AddCall(Call::Kind kind, const BlockKey& key, absl::Time now);
  Call& CallOf(CallId id) { return calls_[id - oldest_call_]; }
  bool IsOpen(CallId id) { return id >= oldest_call_ && CallOf(id).kind != Call::Kind::kAnswered; }
  void Close(CallId id);
  void ProbeThenResume(CallId id, std::span<const BlockKey> keys, absl::Time now);
  void Resume(CallId id, absl::Time now);
  // Says whether the lookup now waits for the answer.
  bool ProbeShared(CallId id, absl::Time now);
  void AnswerLookup(CallId id, absl::Time now);
  // Says whether the block has been sent for.
  bool SendFor(const BlockKey& key);
  void GiveUpOn(const BlockKey& key, Tier source);
  void ServeLoads(const BlockKey& key);
  void AnswerLoads(const BlockKey& key, std::optional<int> slot, Tier source);
  void AnswerNextStore(std::optional<int> slot);
  void ExpireCalls(absl::Time now);
  void ExpireLoad(CallId id, absl::Time now);
  // Returns when the next block grows too old.
  absl::Time ExpireBlocks(absl::Time now);
  // Returns when to call it again.
  absl::Time RefuseStoresBehindListing(absl::Time now);

  void StartReads(absl::Time now);
  // Among the loads that wait for the block.
  std::optional<absl::Time> LatestUse(const BlockKey& key);
  void GrantStores();
  bool ApplyOutcomes(absl::Time now);
  void Apply(const NvmeQueue::Outcome& outcome, absl::Time now);
  void Apply(const RemoteReadQueue::Outcome& outcome, absl::Time now);

  std::unique_ptr<EvictionPolicy> NewPolicy(bool is_last_tier) const;
  void Use(const BlockKey& key, absl::Time used, ReuseClass kind);
  // A block in the staging area counts for the tier that it is on its way to or from.
  Tier SlotTier(int slot) const;
  std::optional<int> TakeSlot(const BlockKey& key, absl::Time used,
                              ReuseClass kind = kInDemandClass);
  void MarkReady(int slot);
  void RefuseWaitingStores();
  absl::Time PaceWrites(absl::Time now);
  void QueueWrite(int slot, absl::Time now);
  void SendToDisk(int slot, absl::Time now);
  void Postpone(int slot);
  void Unpin(int slot);
  void Free(int slot);

  const CacheLimits limits_;
  CachePlan plan_;
  ReuseModel model_;
  absl::Time now_;   // As of the last touch or plan.
  BlockTable host_;  // A block's number is its slot.
  std::vector<Slot> slots_;
  int ready_slots_ = 0;
  int outbound_slots_ = 0;  // Filling or unwritten.
  // While the disks are behind, a block's write waits here, where it may be evicted.
  bool disks_are_behind_ = false;
  std::deque<int> postponed_;
  NvmeQueue nvme_;
  RemoteReadQueue remote_;
  absl::flat_hash_map<BlockKey, absl::Time> recalling_;  // When each was last used.

  std::optional<absl::Time> first_plan_;
  CallId oldest_call_ = 1;
  CallId next_call_ = 1;
  // From the oldest that is unanswered, by id. This is also the order of their deadlines.
  std::deque<Call> calls_;
  absl::flat_hash_map<BlockKey, absl::InlinedVector<CallId, 2>> waiting_loads_;
  std::deque<CallId> waiting_stores_;
  // When each waiting store's block was used, and its class.
  absl::flat_hash_map<BlockKey, std::pair<absl::Time, ReuseClass>> arriving_;
};

}  // namespace rekindle
