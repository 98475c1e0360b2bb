#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "agent/cache/cache_plan.h"
#include "agent/cache/expected_loads.h"
#include "agent/cache/prefetch/prefetcher.h"
#include "agent/cache/shared/shared_plan.h"
#include "agent/cache/shared/shared_writer.h"
#include "agent/cache/tiers/checkpoint_history.h"
#include "agent/cache/tiers/device_index.h"
#include "agent/cache/tiers/nvme_saver.h"
#include "agent/cache/tiers/tier_planner.h"

namespace rekindle {

// What a CacheCore asks of its driver. `loads` holds only the answers to the driver's own calls.
struct CorePlan : CachePlan {
  std::vector<SharedJob> shared_jobs;  // To start now.
  // True if the core has more to decide already. The driver should plan again without waiting for
  // `wake_at`, but it may deliver other events first.
  bool plan_again = false;
};

// Makes every decision of one node's cache: what host memory and the NVMe disks hold, what is read
// from the shared volume and from peers, what is written to the volume, what is prefetched, and
// what is saved when the agent stops.
//
// It owns no thread, socket, file, clock or block memory. A driver reports events together with the
// time, calls Plan(), and carries out the plan. TieredCache drives it with real storage, and the
// simulator with modelled storage. The same events give the same plans. Times must never go back.
// Not thread-safe.
class CacheCore {
 public:
  // `lease_time` paces the garbage collection of the shared volume: see CacheOptions.
  CacheCore(const CacheLimits& limits, const PredictionSources& predictions,
            absl::Duration lease_time);
  CacheCore(const CacheCore&) = delete;
  CacheCore& operator=(const CacheCore&) = delete;

  // These are the calls of BlockStore. A later plan answers each CallId exactly once, within
  // CacheLimits::deadline.
  CallId Lookup(std::vector<BlockKey> keys, std::string tenant, std::optional<PeerPrefix> peer,
                absl::Time now);
  CallId Load(const BlockKey& key, SourceHint where, absl::Time now);
  CallId Store(const BlockKey& key, bool to_disk, absl::Time now);
  void Touch(const PrefixUse& use, absl::Time now);
  void Prefetch(PrefetchSource source, std::vector<BlockKey> keys, absl::Time now);
  // Loads a block for a peer, from this node's host memory or disks only.
  CallId LoadLocal(const BlockKey& key, absl::Time now) { return tiers_.LoadLocal(key, now); }

  // A slot that answers a load or a store must be given back through the matching one of these.
  void EndLoad(int slot) { tiers_.EndLoad(slot); }
  void EndStore(int slot, bool filled, absl::Time now) { tiers_.EndStore(slot, filled, now); }

  // Reports what an engine's device memory gained and lost. Only predictions and saving use this.
  void OnDevice(std::span<const BlockChange> changes, absl::Time now);
  // Whether OnDevice() has any effect. The answer never changes, so any thread may ask.
  bool tracks_devices() const { return can_save() || prefetcher_.predicts(); }
  // Ends one of a plan's `recalls`: each engine has called Store(), or lacks the block.
  void RecallFinished(const BlockKey& key) { tiers_.RecallFinished(key); }

  // These report on the jobs of earlier plans. Every job must finish, however late.
  void DiskFound(JobId job, std::span<const StoredFile> files, absl::Time now);
  void DiskFinished(JobId job, std::optional<CacheFault> fault, absl::Time now);
  void RemoteFinished(JobId job, RemoteResult result, absl::Time now);
  void SharedFinished(JobId job, SharedResult result, absl::Time now);

  // Begins saving for a shutdown. Every block that the node holds, and each that OnDevice() reports
  // from now on, is written to the disks and the shared volume if they lack it.
  void BeginSaving(absl::Time now);

  // Call it at the start, after any run of events, and at the last plan's `wake_at`. Prefetches
  // leave a link alone while `expected` has loads for it.
  CorePlan Plan(absl::Time now, const ExpectedLoads& expected);

  // Whether, as of the last plan, every disk that answers is listed and has nothing left to write.
  bool disks_settled() const { return saver_.idle() && tiers_.settled(); }
  // The measured rates and the queues of the links below host memory.
  PerTier<Link> links(absl::Time now) const { return tiers_.links(now); }

  const CacheLimits& limits() const { return limits_; }
  const TierPlanner& tiers() const { return tiers_; }
  const Prefetcher& prefetcher() const { return prefetcher_; }
  // Returns null if there is no shared volume. At shutdown the driver tells the writer directly to
  // leave the volume, and must then plan again.
  SharedWriter* shared_writer() { return writer_ ? &*writer_ : nullptr; }
  const SharedWriter* shared_writer() const { return writer_ ? &*writer_ : nullptr; }

 private:
  // Saving needs a tier that outlasts the process.
  bool can_save() const {
    return limits_.saves_at_stop && (limits_.disks > 0 || limits_.shared_quota_bytes > 0);
  }
  // Makes the checkpoints that `use` supersedes the first to be evicted.
  CheckpointHistory::Update DemoteSuperseded(const PrefixUse& use, const ReuseForecast& forecast);
  // Puts a page that a device has just gained ahead of the saving's backlog.
  void SaveNew(const BlockKey& key, absl::Time now);
  // Passes the prefetcher's plan on to the tiers. Returns the time at which to call this again.
  absl::Time PlanPrefetches(absl::Time now, const ExpectedLoads& expected);
  // Hands the answer to the part of the core that asked for the load. Returns false if it was the
  // driver that asked.
  bool TakeOwnLoad(const SlotAnswer& answer, absl::Time now);

  const CacheLimits limits_;
  TierPlanner tiers_;
  Prefetcher prefetcher_;
  absl::flat_hash_map<CallId, BlockKey> prefetch_loads_;
  std::optional<SharedWriter> writer_;
  CheckpointHistory history_;
  DeviceIndex devices_;
  NvmeSaver saver_;
  bool saving_ = false;
};

}  // namespace rekindle
